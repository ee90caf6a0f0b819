#include "engine/runtime.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "engine/budget.h"
#include "engine/cards.h"
#include "engine/executor.h"
#include "engine/plan_report.h"

#include <assert.h>

struct Runtime {
    RuntimeOptions options;
    Device *device; // NULL when planning for a described card
    DeviceInfo info;
    DType precision;
    WeightStore *store;
    Graph **graphs;
    int graph_count;
    RuntimeNeeds needs;
    Budget budget;

    Plan plan;
    Executor *executor;
};

static bool choose_precision(Runtime *r, Error *error) {
    const char *asked = r->options.mixed_precision ? r->options.mixed_precision : "auto";
    if (strcmp(asked, "fp16") == 0)
        return fail_usage(error, "--mixed-precision fp16 is not supported yet; use auto, bf16 or no");
    bool wants_bf16 = strcmp(asked, "no") != 0;
    if (wants_bf16 && !r->info.has_bf16)
        log_warning("%s has no bf16 products, so this runs in fp32", r->info.name);
    r->precision = wants_bf16 && r->info.has_bf16 ? DTYPE_BF16 : DTYPE_F32;
    parameters_set_precision(runtime_parameters(r), r->precision, true);
    return true;
}

static bool find_device(Runtime *r, Error *error) {
    const RuntimeOptions *options = &r->options;
    if (options->gpu && !options->plan)
        return fail_usage(error,
                          "--gpu names a card to plan for; add --plan, or choose a GPU with --device cuda:N");
    if (options->gpu)
        return card_describe(options->gpu, &r->info, error);
    if (!device_open(options->device ? options->device : "auto", (int)options->threads, &r->device, error))
        return false;
    r->info = r->device->info;
    return true;
}

bool runtime_open(const RuntimeOptions *options, Runtime **runtime, Error *error) {
    Runtime *r = NEW(Runtime, 1);
    r->options = *options;
    r->store = weights_create();
    bool ok = find_device(r, error) && choose_precision(r, error);
    if (!ok)
        runtime_close(r);
    *runtime = ok ? r : NULL;
    return ok;
}

void runtime_close(Runtime *r) {
    if (!r)
        return;
    executor_close(r->executor);
    plan_release(&r->plan);
    for (int i = 0; i < r->graph_count; i++)
        graph_destroy(r->graphs[i]);
    free(r->graphs);
    weights_destroy(r->store);
    device_close(r->device);
    free(r);
}

DType runtime_precision(const Runtime *r) {
    return r->precision;
}

const DeviceInfo *runtime_device(const Runtime *r) {
    return &r->info;
}

Parameters *runtime_parameters(const Runtime *r) {
    return weights_parameters(r->store);
}

Graph *runtime_graph(Runtime *r, const char *component) {
    Graph *g = graph_create(r->store, component, r->precision);
    APPEND(r->graphs, r->graph_count, g);
    return g;
}

bool runtime_bind(Runtime *r, const char *component, const TensorFiles *files, Error *error) {
    return weights_bind(r->store, component, files, error) &&
           (!r->executor || executor_load(r->executor, error));
}

// The programs do not exist yet when the process is measured. Recomputation and fetches at most triple them.
static int64_t program_bytes_bound(const Runtime *r) {
    int64_t nodes = 0;
    for (int i = 0; i < r->graph_count; i++)
        nodes += r->graphs[i]->node_count;
    return 3 * nodes * (int64_t)sizeof(Entry);
}

static bool check_fit(const Runtime *r, Error *error) {
    return budget_check(&r->budget, &r->info, &r->plan, r->device != NULL, r->needs.remedy, error);
}

bool runtime_plan(Runtime *r, const RuntimeNeeds *needs, Error *error) {
    r->needs = *needs;
    r->budget =
        budget_measure(&r->info, r->options.memory_budget, needs->host_bytes + program_bytes_bound(r));
    PlanRequest request = {.device = &r->info,
                           .speed = device_speed(&r->info),
                           .store = r->store,
                           .graphs = r->graphs,
                           .graph_count = r->graph_count,
                           .arena_budget = r->budget.limit_bytes - r->budget.outside_bytes,
                           .recompute = needs->recompute,
                           .stream_all = needs->stream_all};
    r->plan = plan_create(&request);
    for (int i = 0; i < r->plan.program_count; i++)
        if (!program_check(&r->plan.programs[i], error))
            return false;
    return r->options.plan || check_fit(r, error);
}

bool runtime_print_plan(const Runtime *r, const Graph *g, int64_t passes, int64_t micro_batch, bool json,
                        Error *error) {
    bool fits = check_fit(r, error);
    PlanReport report = {.fits = fits,
                         .device = r->info.name,
                         .precision = r->precision,
                         .budget_bytes = r->budget.limit_bytes,
                         .device_bytes = budget_device_bytes(&r->budget, &r->plan),
                         .host_bytes = budget_host_bytes(&r->budget, &r->info, &r->plan),
                         .disk_bytes = r->needs.disk_bytes,
                         .passes = passes,
                         .micro_batch = micro_batch};
    plan_report_print(&report, &r->plan, plan_program(&r->plan, g), json);
    return fits;
}

void runtime_describe(const Runtime *r, const Graph *g) {
    ProgramCost cost = program_cost(plan_program(&r->plan, g));
    log_note("%s, %s: planned peak %s of %s; each pass streams %s and recomputes %.0f%% of its work",
             r->info.name, dtype_name(r->precision),
             format_bytes(budget_device_bytes(&r->budget, &r->plan)).text,
             format_bytes(r->budget.limit_bytes).text, format_bytes(cost.streamed_bytes).text,
             100 * cost.recomputed_flops / cost.flops);
}

bool runtime_start(Runtime *r, Error *error) {
    assert(r->device && r->plan.fits);
    return executor_open(r->device, r->store, &r->plan, &r->executor, error);
}

static ArenaRange port_range(const Runtime *r, const Graph *g, BufferKind kind, const char *name) {
    int index = graph_find_buffer(g, kind, name);
    const Buffer *buffer = &g->buffers[index];
    return (ArenaRange){plan_program(&r->plan, g)->port_offsets[index], buffer->type,
                        buffer->rows * buffer->cols};
}

bool runtime_write(Runtime *r, const Graph *g, const char *input, const void *data, DType type,
                   Error *error) {
    return executor_write(r->executor, port_range(r, g, BUFFER_INPUT, input), data, type, error);
}

bool runtime_run(Runtime *r, const Graph *g, Error *error) {
    return executor_run(r->executor, plan_program(&r->plan, g), error);
}

bool runtime_read(Runtime *r, const Graph *g, const char *output, void *data, DType type, Error *error) {
    return executor_read(r->executor, port_range(r, g, BUFFER_OUTPUT, output), data, type, error);
}

static ArenaRange state_range(const Runtime *r, StateKind kind, DType type, int64_t first, int64_t count) {
    assert((first + count) * dtype_bytes(type) <= weights_state_bytes(r->store, kind));
    return (ArenaRange){r->plan.state_offsets[kind] + first * dtype_bytes(type), type, count};
}

// With the padding at the end of each row.
static ArenaRange tensor_range(const Runtime *r, StateKind kind, const TrainedTensor *t) {
    return state_range(r, kind, runtime_parameters(r)->types[kind], t->first_element, t->rows * t->stride);
}

static void copy_rows(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                      const TrainedTensor *t) {
    for (int64_t row = 0; row < t->rows; row++)
        memcpy(to + row * to_stride, from + row * from_stride, (size_t)t->cols * sizeof(float));
}

bool runtime_write_state(Runtime *r, StateKind kind, const TrainedTensor *t, const float *values,
                         Error *error) {
    float *padded = NEW(float, t->rows * t->stride);
    copy_rows(padded, t->stride, values, t->cols, t);
    bool ok = true;
    for (StateKind state = kind == STATE_MASTER ? STATE_WORKING : kind; ok && state <= kind; state++)
        ok = !runtime_parameters(r)->used[state] ||
             executor_write(r->executor, tensor_range(r, state, t), padded, DTYPE_F32, error);
    free(padded);
    return ok;
}

bool runtime_read_state(Runtime *r, StateKind kind, const TrainedTensor *t, float *values, Error *error) {
    float *padded = NEW(float, t->rows * t->stride);
    bool ok = executor_read(r->executor, tensor_range(r, kind, t), padded, DTYPE_F32, error);
    copy_rows(values, t->cols, padded, t->stride, t);
    free(padded);
    return ok;
}

bool runtime_write_side(Runtime *r, const SideState *side, int64_t first, int64_t count, const void *data,
                        Error *error) {
    return executor_write(r->executor,
                          state_range(r, STATE_SIDE, side->type, side->first_element + first, count), data,
                          side->type, error);
}

bool runtime_read_side(Runtime *r, const SideState *side, int64_t first, int64_t count, void *data,
                       Error *error) {
    return executor_read(r->executor,
                         state_range(r, STATE_SIDE, side->type, side->first_element + first, count), data,
                         side->type, error);
}

int64_t runtime_peak_bytes(const Runtime *r) {
    return r->device->api->used_bytes ? r->device->api->used_bytes(r->device) : system_peak_resident_bytes();
}

double runtime_flops(const Runtime *r, const Graph *g) {
    return program_cost(plan_program(&r->plan, g)).flops;
}
