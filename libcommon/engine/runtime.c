#include "engine/runtime.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "engine/budget/budget.h"
#include "engine/budget/gpu_specs.h"
#include "engine/budget/plan_agreement.h"
#include "engine/budget/plan_report.h"
#include "engine/run/executor.h"
#include "engine/run/shard_gather.h"

#include <assert.h>
#include <malloc.h>
#include <math.h>

struct Runtime {
    RuntimeOptions options;
    Device *device; // NULL under --gpu
    DeviceInfo info;
    DType precision;
    WeightStore *store;
    Graph **graphs;
    int graph_count;
    RuntimeNeeds needs;
    char *remedy; // a copy of needs.remedy
    Budget budget;
    Error disagreement; // why the ranks found no common plan; its status is 0 while they agree
    Plan plan;
    Executor executor; // zeroed until runtime_start
    Profile profile;
};

static DType choose_precision(const Runtime *r) {
    const char *asked = r->options.mixed_precision ? r->options.mixed_precision : "auto";
    if (strcmp(asked, "no") == 0)
        return DTYPE_F32;
    bool wants_bf16 = strcmp(asked, "fp16") != 0;
    if (wants_bf16 && r->info.has_bf16)
        return DTYPE_BF16;
    DType type = r->options.avoids_fp16 ? DTYPE_F32 : DTYPE_F16;
    if (wants_bf16)
        log_warning("%s has no bf16 products, so this runs in %s", r->info.name, dtype_name(type));
    return type;
}

static bool open_device(Runtime *r, Error *error) {
    const RuntimeOptions *options = &r->options;
    if (options->gpu && !options->plan)
        return fail_usage(error,
                          "--gpu names a card to plan for; add --plan, or choose a GPU with --device cuda:N");
    if (options->gpus && !options->plan)
        return fail_usage(
            error, "--gpus is a number to plan for; add --plan, or start the ranks with mpirun -np %lld",
            (long long)options->gpus);
    if (!(options->gpu ? card_describe(options->gpu, &r->info, error)
                       : device_open(options->device ? options->device : "auto", (int)options->threads,
                                     &r->device, error)))
        return false;
    r->info.deterministic = options->deterministic;
    if (r->device) {
        r->device->info.deterministic = options->deterministic;
        if (options->joins_ranks && !options->gpus && !device_connect(r->device, error))
            return false;
        r->info = r->device->info;
    }
    if (options->gpus)
        r->info.ranks = (int)options->gpus;
    if (options->gpus > 1 && r->info.kind == DEVICE_CUDA)
        r->info.driver_bytes += GPU_LINK_BYTES;
    return r->info.kind != DEVICE_CUDA || budget_leave_headroom(&r->info, error);
}

bool runtime_open(const RuntimeOptions *options, Runtime **runtime, Error *error) {
    Runtime *r = NEW(Runtime, 1);
    r->options = *options;
    *runtime = NULL;
    if (!open_device(r, error)) {
        runtime_close(r);
        return false;
    }
    r->precision = choose_precision(r);
    runtime_clear(r);
    *runtime = r;
    return true;
}

static void release_graphs(Runtime *r) {
    plan_release(&r->plan);
    while (r->graph_count)
        graph_destroy(r->graphs[--r->graph_count]);
    weights_destroy(r->store);
}

void runtime_close(Runtime *r) {
    if (!r)
        return;
    executor_close(&r->executor);
    release_graphs(r);
    free(r->graphs);
    free(r->remedy);
    device_close(r->device);
    free(r);
}

void runtime_clear(Runtime *r) {
    assert(!r->executor.storage.device);
    release_graphs(r);
    malloc_trim(0); // freed memory that stayed resident would count against the next plan's budget
    r->store = weights_create();
    r->store->has_margins = r->info.kind == DEVICE_CUDA;
    parameters_set_precision(runtime_parameters(r), r->precision, true, DTYPE_F32);
}

DType runtime_precision(const Runtime *r) {
    return r->precision;
}

const DeviceInfo *runtime_device(const Runtime *r) {
    return &r->info;
}

Parameters *runtime_parameters(const Runtime *r) {
    return r->store->parameters;
}

void runtime_set_quantization(Runtime *r, const char *component, BasePrecision precision,
                              const TensorFiles *files) {
    r->store->quantization = (Quantization){component, base_precision_on(precision, &r->info), files};
}

Graph *runtime_graph(Runtime *r, const char *component) {
    Graph *g = graph_create(r->store, component, r->precision);
    APPEND(r->graphs, r->graph_count, g);
    return g;
}

bool runtime_bind(Runtime *r, const char *component, const TensorFiles *files, Error *error) {
    return weights_bind(r->store, component, files, error) &&
           (!r->executor.storage.device || storage_load(&r->executor.storage, error));
}

// The host memory of the programs, which do not exist yet when the process is measured. With recomputation
// and copies, a node takes at most three instructions.
static int64_t program_bytes_bound(const Runtime *r) {
    int64_t nodes = 0;
    for (int i = 0; i < r->graph_count; i++)
        nodes += r->graphs[i]->node_count;
    return nodes * (int64_t)(3 * sizeof(Instruction) + sizeof(OpCost));
}

static bool needs_agreement(const Runtime *r) {
    return r->device && r->device->info.ranks > 1 && !r->disagreement.status;
}

// Measures the budget and makes a plan for it. Returns whether that fits on every rank. A trial leaves
// spare memory unused, so that its size is what it needs. So does a CPU, where the page cache serves as well.
static bool make_plan(Runtime *r, const RuntimeNeeds *needs, bool is_trial, Budget *budget, Plan *plan) {
    *budget =
        (Budget){&r->info,
                 !r->device,
                 r->options.memory_budget,
                 needs->reserved_bytes,
                 needs->host_bytes + program_bytes_bound(r) + weights_host_bytes(r->store, r->info.threads),
                 .spill_folder = needs->spill_folder,
                 .requested_host_bytes = r->options.host_memory};
    budget_measure(budget);
    DeviceSpeed speed = device_speed(&r->info);
    if (needs_agreement(r))
        (void)plan_agree_on_inputs(budget, &speed, &r->disagreement);
    PlanRequest request = {.device = &r->info,
                           .speed = speed,
                           .store = r->store,
                           .graphs = r->graphs,
                           .graph_count = r->graph_count,
                           .step = needs->step,
                           .arena_budget = budget->limit_bytes - budget->overhead_bytes,
                           .recompute = needs->recompute,
                           .stream_all = needs->stream_all,
                           .uses_spare = !is_trial && r->info.kind == DEVICE_CUDA,
                           .host = budget->host,
                           .pinning = needs->pinning};
    *plan = plan_create(&request);
    Error ignored;
    bool fits = budget_check(budget, plan, NULL, &ignored);
    if (needs_agreement(r))
        (void)plan_agree_on_result(plan, &r->info, &fits, &r->disagreement);
    return fits;
}

Candidate runtime_try_plan(Runtime *r, const RuntimeNeeds *needs) {
    Budget budget;
    Plan plan;
    bool fits = make_plan(r, needs, true, &budget, &plan);
    Candidate result = {fits ? plan.step_seconds : INFINITY, plan.step_cost.streamed_bytes > 0,
                        plan.step_cost.recomputed_flops > 0, plan.arena_bytes};
    plan_release(&plan);
    return result;
}

bool runtime_plan(Runtime *r, const RuntimeNeeds *needs, Error *error) {
    plan_release(&r->plan);
    r->needs = *needs;
    free(r->remedy);
    r->remedy = needs->remedy ? string_copy(needs->remedy) : NULL;
    bool fits = make_plan(r, needs, false, &r->budget, &r->plan);
    if (r->disagreement.status) {
        *error = r->disagreement;
        return false;
    }
    for (int i = 0; fits && i < r->plan.program_count; i++)
        if (!program_check(&r->plan.programs[i], &r->plan.persistent, error))
            return false;
    return r->options.plan || budget_check(&r->budget, &r->plan, r->remedy, error);
}

bool runtime_print_plan(const Runtime *r, const Graph *g, int64_t passes, int64_t micro_batch,
                        const RunMix *mix, bool json, Error *error) {
    bool fits = budget_check(&r->budget, &r->plan, r->remedy, error);
    PlanReport report = {&r->budget,
                         &r->plan,
                         fits,
                         r->precision,
                         r->store->precision,
                         r->needs.disk_bytes,
                         passes,
                         .micro_batch = micro_batch};
    if (r->needs.step.parts[0].graph)
        report.cost = r->plan.step_cost;
    else
        cost_add(&report.cost, &plan_program(&r->plan, g)->cost, passes);
    report.mix = mix;
    report.store = r->store;
    if (mix && fits)
        report.forecast = forecast_run(r->device, &r->info, &r->plan, r->precision, mix);
    plan_report_print(&report, json);
    if (fits)
        plan_report_warn_of_disk(&r->budget, &r->plan);
    return fits;
}

void runtime_log_plan(const Runtime *r, const Graph *g) {
    const Cost *cost = &plan_program(&r->plan, g)->cost;
    log_note("%s, %s%s: planned peak %s of %s; each pass streams %s and recomputes %.0f%% of its work",
             r->info.name, dtype_name(r->precision), base_precision_remark(r->store->precision),
             format_bytes(budget_footprint(&r->budget, &r->plan).device_bytes).text,
             format_bytes(r->budget.limit_bytes).text, format_bytes(cost->streamed_bytes).text,
             100 * cost->recomputed_flops / cost->flops);
    plan_report_warn_of_disk(&r->budget, &r->plan);
}

bool runtime_start(Runtime *r, Error *error) {
    assert(r->device && r->plan.fits);
    r->executor.storage = (Storage){r->device, r->store, &r->plan, r->budget.spill_folder,
                                    .host_floor_bytes = r->budget.host_floor_bytes};
    return executor_open(&r->executor, error);
}

static Array io_array(const Runtime *r, const Graph *g, BufferKind kind, const char *name) {
    int index = graph_find_buffer(g, kind, name);
    const Buffer *buffer = &g->buffers[index];
    return (Array){r->executor.storage.arena + plan_program(&r->plan, g)->io_offsets[index], buffer->type,
                   buffer->rows * buffer->cols};
}

bool runtime_write(Runtime *r, const Graph *g, const char *input, const void *data, DType type,
                   Error *error) {
    Array to = io_array(r, g, BUFFER_INPUT, input);
    return transfer_upload(&r->executor.storage.transfer, STREAM_COMPUTE,
                           array_source(&(Array){(void *)data, type, to.count}), to, error);
}

static bool run(Runtime *r, const Graph *g, bool ends_step, Error *error) {
    Profile *profile = r->options.profile && !g->runs_rarely ? &r->profile : NULL;
    return executor_run(&r->executor, plan_program(&r->plan, g), ends_step, profile, error);
}

bool runtime_run(Runtime *r, const Graph *g, Error *error) {
    return run(r, g, false, error);
}

bool runtime_run_last(Runtime *r, const Graph *g, Error *error) {
    return run(r, g, true, error);
}

bool runtime_queue_read(Runtime *r, const Graph *g, const char *output, void *data, DType type,
                        Error *error) {
    return transfer_queue_download(&r->executor.storage.transfer, STREAM_COMPUTE,
                                   io_array(r, g, BUFFER_OUTPUT, output), data, type, error);
}

bool runtime_finish_reads(Runtime *r, Error *error) {
    return transfer_finish(&r->executor.storage.transfer, STREAM_COMPUTE, error);
}

bool runtime_read(Runtime *r, const Graph *g, const char *output, void *data, DType type, Error *error) {
    return runtime_queue_read(r, g, output, data, type, error) && runtime_finish_reads(r, error);
}

// With the padding at the end of each row.
static StateRange tensor_range(const Runtime *r, StateKind kind, const TrainedTensor *t) {
    return (StateRange){kind, runtime_parameters(r)->types[kind], t->first_element, t->rows * t->stride};
}

static StateRange aux_range(const AuxState *aux, int64_t first, int64_t count) {
    return (StateRange){STATE_AUX, aux->type, aux->first_element + first, count};
}

static void copy_rows(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                      const TrainedTensor *t) {
    for (int64_t row = 0; row < t->rows; row++)
        memcpy(to + row * to_stride, from + row * from_stride, (size_t)t->cols * sizeof(float));
}

bool runtime_write_state(Runtime *r, StateKind kind, const TrainedTensor *t, const float *values,
                         Error *error) {
    AUTO_FREE float *padded = NEW(float, t->rows * t->stride);
    copy_rows(padded, t->stride, values, t->cols, t);
    bool ok = true;
    // The working copy comes just before the master in the enum, and is written with it.
    for (StateKind state = kind == STATE_MASTER ? STATE_WORKING : kind; ok && state <= kind; state++)
        ok = !runtime_parameters(r)->used[state] ||
             storage_write_state(&r->executor.storage, tensor_range(r, state, t), padded, DTYPE_F32, error);
    return ok;
}

bool runtime_read_state(Runtime *r, StateKind kind, const TrainedTensor *t, float *values, Error *error) {
    AUTO_FREE float *padded = NEW(float, t->rows * t->stride);
    bool ok = shard_gather_read(&r->executor.storage, tensor_range(r, kind, t), padded, DTYPE_F32, error);
    copy_rows(values, t->cols, padded, t->stride, t);
    return ok;
}

bool runtime_write_aux(Runtime *r, const AuxState *aux, int64_t first, int64_t count, const void *data,
                       Error *error) {
    return storage_write_state(&r->executor.storage, aux_range(aux, first, count), data, aux->type, error);
}

bool runtime_read_aux(Runtime *r, const AuxState *aux, int64_t first, int64_t count, void *data,
                      Error *error) {
    return shard_gather_read(&r->executor.storage, aux_range(aux, first, count), data, aux->type, error);
}

bool runtime_serve_shards(Runtime *r, Error *error) {
    return shard_gather_serve(&r->executor.storage, error);
}

bool runtime_needs_lockstep(const Runtime *r, const Graph *g) {
    return plan_program(&r->plan, g)->cost.exchanged_bytes > 0;
}

int64_t runtime_peak_bytes(const Runtime *r) {
    return r->device->api->used_bytes ? r->device->api->used_bytes(r->device) : system_peak_resident_bytes();
}

double runtime_flops(const Runtime *r, const Graph *g) {
    return plan_program(&r->plan, g)->cost.flops;
}

double runtime_peak_flops(const Runtime *r) {
    DeviceSpeed speed = device_speed(&r->info);
    return cost_peak_flops(&r->plan.step_cost, &speed);
}

// On a GPU, the time inside fetches and stores includes waits for the device, so it is not used.
double runtime_streaming_share(const Runtime *r, int64_t steps, double seconds) {
    if (r->info.kind != DEVICE_CUDA)
        return r->executor.streaming_seconds / seconds;
    DeviceSpeed speed = device_speed(&r->info);
    double copying = (double)r->plan.step_cost.streamed_bytes / speed.copy_bandwidth[COPY_PINNED];
    return fmax(copying * (double)steps, r->executor.storage.reading_seconds) / seconds;
}

void runtime_print_profile(const Runtime *r, int64_t steps) {
    if (r->options.profile && steps > 0)
        profile_print(&r->profile, steps);
}
