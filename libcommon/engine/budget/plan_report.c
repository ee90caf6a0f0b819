#include "engine/budget/plan_report.h"

#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"

// The files of the model that is trained. Weights whose files are not here count as 16-bit.
static int64_t model_bytes(const PlanReport *report) {
    const WeightStore *store = report->store;
    int64_t bytes = 0;
    for (const Weight *w = store->weights; report->mix && w < store->weights + store->count; w++) {
        if (w->form > FORM_QUANTIZED || strcmp(w->component, report->mix->parts[0].graph->component) != 0)
            continue;
        int64_t row_bytes = 2 * (w->form == FORM_QUANTIZED ? w->in_features : w->cols);
        for (const WeightPart *part = w->parts; part < w->parts + w->part_count; part++)
            bytes += part->source ? part->source->bytes : part->rows * row_bytes;
    }
    return bytes;
}

static int64_t disk_bytes(const PlanReport *report, const Footprint *use) {
    return saturated_i64((double)report->disk_bytes + (double)model_bytes(report) +
                         (double)use->spill_file_bytes);
}

static void add_run(json_t *record, const PlanReport *report) {
    const Forecast *time = &report->forecast;
    json_object_set_new(record, "model_bytes", json_integer(model_bytes(report)));
    json_object_set_new(record, "seconds_per_step",
                        report->fits ? json_real(time->step_seconds) : json_null());
    json_object_set_new(record, "seconds_total", report->fits ? json_real(time->total_seconds) : json_null());
    json_object_set_new(record, "calibrated", json_boolean(time->is_calibrated));
}

static void print_json(const PlanReport *report, const Footprint *use) {
    const Cost *cost = &report->cost;
    const struct {
        const char *name;
        int64_t value;
    } counts[] = {
        {"device_bytes", use->device_bytes},
        {"host_bytes", use->host_bytes},
        {"off_disk_host_bytes", use->off_disk_host_bytes},
        {"disk_bytes", disk_bytes(report, use)},
        {"micro_batch", report->micro_batch},
        {"streamed_bytes", cost->streamed_bytes},
        {"exchanged_bytes", cost->exchanged_bytes},
        {"step_flops", saturated_i64(cost->flops)},
        {"recomputed_flops", saturated_i64(cost->recomputed_flops)},
        {"elementwise_bytes", cost->elementwise_bytes},
        {"adapter_bytes", cost->adapter_bytes},
        {"launches", cost->launches},
    };
    const char *compute = dtype_name(report->precision);
    json_t *record = json_pack(
        "{s:b, s:o, s:s, s:s, s:s}", "fits", report->fits, "device", json_text(report->budget->device->name),
        "precision", compute, "base_precision", base_storage_name(report->base.storage, compute),
        "matmul_precision", base_storage_name(base_products_storage(report->base.products), compute));
    for (int i = 0; i < COUNT_OF(counts); i++)
        json_object_set_new(record, counts[i].name, json_integer(counts[i].value));
    if (report->mix)
        add_run(record, report);
    log_record(record);
}

static void print_bytes(const char *label, int64_t bytes) {
    log_result(NULL, "%-30s %s", label, format_bytes(bytes).text);
}

static void print_if_any(const char *label, int64_t bytes) {
    if (bytes)
        print_bytes(label, bytes);
}

static void print_time(const PlanReport *report) {
    const Forecast *time = &report->forecast;
    log_result(NULL, "%-30s %.*f s, from %s", "modelled time, a step",
               time->step_seconds < 1    ? 3
               : time->step_seconds < 10 ? 2
                                         : 1,
               time->step_seconds,
               time->is_calibrated ? "a few ops timed on this machine" : "assumed speeds");
    log_result(NULL, "%-30s %s for %lld step%s, without loading, saving and validation",
               "modelled time, the run", format_duration(time->total_seconds).text,
               (long long)report->mix->steps, report->mix->steps == 1 ? "" : "s");
}

static void print_table(const PlanReport *report, const Footprint *use) {
    const Budget *budget = report->budget;
    const Plan *plan = report->plan;
    const Cost *cost = &report->cost;
    const DeviceInfo *device = budget->device;
    log_result(NULL, "%-30s %s, %s%s", "planned for", device->name, dtype_name(report->precision),
               base_precision_remark(report->base));
    if (device->ranks > 1)
        log_result(NULL, "%-30s %d; the figures are for each", "ranks", device->ranks);
    log_result(NULL, "%-30s %s", "fits", report->fits ? "yes" : "no");
    print_bytes("budget", budget->limit_bytes);
    print_if_any("reserved beside it", budget->reserved_bytes);
    print_bytes("peak memory", use->device_bytes);
    print_bytes("  resident weights", plan->frozen_bytes);
    print_bytes("  trained weights and state", plan->state_bytes);
    print_bytes("  activations and streaming", plan->scratch_bytes);
    print_bytes("  driver or process", budget->overhead_bytes);
    print_bytes("host memory", use->host_bytes);
    print_if_any("  pinned weights", plan->host.pinned_bytes);
    print_if_any("  kept off the device", plan->spill_bytes - use->spill_file_bytes);
    print_if_any("  to stream without the disk", use->off_disk_host_bytes);
    print_bytes("disk", disk_bytes(report, use));
    print_if_any("  the model", model_bytes(report));
    print_if_any("  a temporary file", use->spill_file_bytes);
    log_result(NULL, "%-30s %lld x %lld", "passes x samples, a step", (long long)report->passes,
               (long long)report->micro_batch);
    log_result(NULL, "%-30s %.4g TFLOP", "work, a step", cost->flops / 1e12);
    log_result(NULL, "%-30s %.4g TFLOP", "recomputed, a step", cost->recomputed_flops / 1e12);
    print_bytes("streamed, a step", cost->streamed_bytes);
    print_if_any("exchanged, a step", cost->exchanged_bytes);
    if (report->mix && report->fits)
        print_time(report);
}

void plan_report_print(const PlanReport *report, bool json) {
    Footprint use = budget_footprint(report->budget, report->plan);
    (json ? print_json : print_table)(report, &use);
}

// Empty on a CPU, whose device memory is the host's.
static char *way_off_the_disk(const Budget *budget, const Footprint *use) {
    long long gib = divide_up(use->off_disk_host_bytes, GIB);
    if (!gib)
        return string_copy("");
    return budget->requested_host_bytes || budget->is_hypothetical
               ? string_format(
                     "; --host-memory %lldG would keep them in memory, on a host with that much free", gib)
               : string_format("; a host with %lld GiB free would keep them in memory", gib);
}

void plan_report_warn_of_disk(const Budget *budget, const Plan *plan) {
    Footprint use = budget_footprint(budget, plan);
    AUTO_FREE char *way_out = way_off_the_disk(budget, &use);
    if (use.reads_disk)
        log_warning("the host's %s of free memory cannot hold the weights that stream, so some come from the "
                    "disk each time%s",
                    format_bytes(budget->host_free_bytes).text, way_out);
    if (use.spill_file_bytes)
        log_warning("%s have no room in memory, so they stream from a temporary file in %s%s",
                    format_bytes(use.spill_file_bytes).text, budget->spill_folder, way_out);
}
