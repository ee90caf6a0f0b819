#include "engine/plan_report.h"

#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"

static ProgramCost step_cost(const Program *program, int64_t passes) {
    ProgramCost cost = program_cost(program);
    return (ProgramCost){cost.flops * (double)passes,  cost.recomputed_flops * (double)passes,
                         cost.streamed_bytes * passes, cost.elementwise_bytes * passes,
                         cost.adapter_bytes * passes,  cost.launches * passes};
}

static void print_json(const PlanReport *report, const ProgramCost *cost) {
    const struct {
        const char *name;
        int64_t value;
    } counts[] = {
        {"device_bytes", report->device_bytes},
        {"host_bytes", report->host_bytes},
        {"disk_bytes", report->disk_bytes},
        {"micro_batch", report->micro_batch},
        {"streamed_bytes", cost->streamed_bytes},
        {"step_flops", saturated_i64(cost->flops)},
        {"recomputed_flops", saturated_i64(cost->recomputed_flops)},
        {"elementwise_bytes", cost->elementwise_bytes},
        {"adapter_bytes", cost->adapter_bytes},
        {"launches", cost->launches},
    };
    json_t *record = json_pack("{s:b, s:o, s:s}", "fits", report->fits, "device", json_text(report->device),
                               "precision", dtype_name(report->precision));
    for (size_t i = 0; i < sizeof counts / sizeof counts[0]; i++)
        json_object_set_new(record, counts[i].name, json_integer(counts[i].value));
    log_record(record);
}

static void print_bytes(const char *label, int64_t bytes) {
    log_result(NULL, "%-30s %s", label, format_bytes(bytes).text);
}

static void print_table(const PlanReport *report, const Plan *plan, const ProgramCost *cost) {
    log_result(NULL, "%-30s %s, %s", "planned for", report->device, dtype_name(report->precision));
    log_result(NULL, "%-30s %s", "fits", report->fits ? "yes" : "no");
    print_bytes("budget", report->budget_bytes);
    print_bytes("peak memory", report->device_bytes);
    print_bytes("  resident weights", plan->resident_bytes);
    print_bytes("  adapter and optimizer", plan->state_bytes);
    print_bytes("  activations and streaming", plan->scratch_bytes);
    print_bytes("  driver or process", report->device_bytes - plan->arena_bytes);
    print_bytes("host memory", report->host_bytes);
    print_bytes("disk", report->disk_bytes);
    log_result(NULL, "%-30s %lld x %lld", "passes x samples, a step", (long long)report->passes,
               (long long)report->micro_batch);
    log_result(NULL, "%-30s %.4g TFLOP", "work, a step", cost->flops / 1e12);
    log_result(NULL, "%-30s %.4g TFLOP", "recomputed, a step", cost->recomputed_flops / 1e12);
    print_bytes("streamed, a step", cost->streamed_bytes);
}

void plan_report_print(const PlanReport *report, const Plan *plan, const Program *program, bool json) {
    ProgramCost cost = step_cost(program, report->passes);
    if (json)
        print_json(report, &cost);
    else
        print_table(report, plan, &cost);
}
