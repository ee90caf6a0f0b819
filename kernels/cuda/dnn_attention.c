#include "kernels/cuda/dnn_attention.h"

#ifdef DIT_WITH_CUDNN

#include "base/memory.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/dnn_formulas.h"
#include "kernels/cuda/dnn_versions.h"
#include "kernels/cuda/workspace.h"

#include <pthread.h>
#include <stdatomic.h>

// No two threads may use a cuDNN handle at once. So each plan's thread starts by joining that of the one
// before it, and whoever else needs the handle joins the last.
struct DnnPlanner {
    Gpu *gpu;
    const DnnLibrary *library;
    char *cause;        // why it cannot plan at all, or NULL
    char *ragged_cause; // why it cannot go backward over a part of a tile with no mask, or NULL
    DnnAttention *last;
    int wanted; // plans that were not refused
    atomic_int compiled;
    atomic_bool closing; // a run that ends early does not wait for plans that it will never use
};

struct DnnAttention {
    DnnPlanner *planner;
    DnnAttention *earlier;
    OpCall call;
    pthread_t thread;
    bool joinable;
    DnnGraph *graph;
    const char *cause;
};

static char *describe_fault(size_t version, const char *fault) {
    DnnVersion v = dnn_split_version(version);
    return string_format("cuDNN %zu.%zu.%zu %s", v.major, v.minor, v.patch, fault);
}

DnnPlanner *dnn_planner_open(Gpu *gpu) {
    DnnPlanner *planner = NEW(DnnPlanner, 1);
    const DnnLibrary *library = dnn_library_of(gpu);
    *planner = (DnnPlanner){gpu, .library = library};
    size_t version = library->cause ? 0 : library->cudnnGetVersion();
    if (library->cause)
        planner->cause = string_copy(library->cause);
    else if (!dnn_has_sound_attention(version))
        planner->cause = describe_fault(version, "has known faults in attention");
    else if (dnn_needs_whole_tiles(version))
        planner->ragged_cause = describe_fault(version, "needs a multiple of 128 tokens");
    return planner;
}

static void join(DnnAttention *plan) {
    if (plan && plan->joinable) {
        pthread_join(plan->thread, NULL);
        plan->joinable = false;
    }
}

// cuDNN compiles each plan with the NVRTC of its own major version of CUDA.
static const char *why_no_engine(const DnnLibrary *library, const DeviceInfo *info) {
    if (!library->compiler_version)
        return "cuDNN finds no engine, and the libnvrtc of its version of CUDA does not load";
    if (info->compute_capability >= FIRST_BLACKWELL_CAPABILITY &&
        library->compiler_version < FIRST_BLACKWELL_CUDA)
        return "cuDNN finds no engine, since this card needs the libnvrtc of CUDA 12.8 or later";
    return "cuDNN finds no engine (CUDNN_LOGLEVEL_DBG=2 CUDNN_LOGDEST_DBG=stderr shows why)";
}

const char *dnn_planner_refusal(const DnnPlanner *planner, const OpCall *call) {
    bool ragged = attention_tokens(call) % CUDNN_TILE_TOKENS != 0 && !attention_key_counts(call).rows;
    return call->kind == OP_ATTENTION_BACKWARD && ragged && !planner->cause ? planner->ragged_cause
                                                                            : planner->cause;
}

static void *build(void *argument) {
    DnnAttention *plan = argument;
    const DnnLibrary *library = plan->planner->library;
    const Gpu *gpu = plan->planner->gpu;
    const OpCall *call = &plan->call;
    join(plan->earlier);
    if (plan->planner->closing || plan->cause)
        return NULL;
    if (cudaSetDevice(gpu->index) != cudaSuccess || // each thread has its own current GPU
        !(plan->graph = dnn_attention_graph(library, &gpu->device.info, call)))
        plan->cause = why_no_engine(library, &gpu->device.info);
    plan->planner->compiled++;
    return NULL;
}

DnnAttention *dnn_planner_add(DnnPlanner *planner, const OpCall *call) {
    DnnAttention *plan = NEW(DnnAttention, 1);
    *plan =
        (DnnAttention){planner, planner->last, .call = *call, .cause = dnn_planner_refusal(planner, call)};
    planner->wanted += !plan->cause;
    planner->last = plan;
    plan->joinable = pthread_create(&plan->thread, NULL, build, plan) == 0;
    if (!plan->joinable)
        build(plan);
    return plan;
}

int dnn_planner_count(const DnnPlanner *planner, int *done) {
    *done = planner->compiled;
    return planner->wanted;
}

const char *dnn_attention_wait(DnnAttention *plan) {
    join(plan->planner->last);
    return plan->cause;
}

// Moves the addresses on to a group of samples. Only the backward pass has more than one group.
static OpCall from_sample(const OpCall *call, int64_t first, int64_t samples) {
    OpCall part = *call;
    if (call->kind == OP_ATTENTION)
        return part;
    int64_t heads = call->params.attention.heads;
    for (int i = 0; i <= IN_D_OUT; i++)
        part.in[i] = i == IN_LOG_SUM_EXP
                         ? matrix_part(call->in[i], first * heads, samples * heads, 0, call->in[i].cols)
                         : matrix_part(call->in[i], first, call->in[i].rows, 0, call->in[i].cols);
    for (int i = 0; i <= OUT_DV; i++)
        part.out[i] = matrix_part(call->out[i], first, call->out[i].rows, 0, call->out[i].cols);
    return part;
}

bool dnn_attention_run(DnnAttention *plan, const OpCall *call) {
    join(plan->planner->last);
    Gpu *gpu = plan->planner->gpu;
    const DeviceInfo *info = &gpu->device.info;
    FusedAttentionLayout layout = fused_attention_layout(info, call);
    Matrix key_counts = attention_key_counts(call);
    Error error; // the caller asks the GPU what went wrong
    for (int64_t first = 0; first < call->params.attention.batch; first += layout.samples) {
        OpCall part = from_sample(call, first, layout.samples);
        if (key_counts.rows && !gpu_stage_counts(gpu, call, first, &error))
            return false;
        if (layout.copies_log_sum_exp) {
            Matrix from = part.in[IN_LOG_SUM_EXP];
            part.in[IN_LOG_SUM_EXP] =
                workspace_matrix(call, layout.log_sum_exp, DTYPE_F32, from.rows, from.cols);
            if (!gpu_copy(gpu, part.in[IN_LOG_SUM_EXP], from, &error))
                return false;
        }
        if (!dnn_attention_graph_run(plan->planner->library, plan->graph, info, &part))
            return false;
    }
    return call->kind == OP_ATTENTION || !key_counts.rows || gpu_clear_masked_keys(gpu, call, &error);
}

void dnn_planner_close(DnnPlanner *planner) {
    if (!planner)
        return;
    planner->closing = true;
    join(planner->last);
    while (planner->last) {
        DnnAttention *plan = planner->last;
        planner->last = plan->earlier;
        dnn_graph_free(plan->graph);
        free(plan);
    }
    free(planner->cause);
    free(planner->ragged_cause);
    free(planner);
}

#else

DnnPlanner *dnn_planner_open(Gpu *gpu) {
    (void)gpu;
    return NULL;
}

void dnn_planner_close(DnnPlanner *planner) {
    (void)planner;
}

const char *dnn_planner_refusal(const DnnPlanner *planner, const OpCall *call) {
    (void)planner, (void)call;
    return DNN_NOT_BUILT;
}

DnnAttention *dnn_planner_add(DnnPlanner *planner, const OpCall *call) {
    (void)planner, (void)call;
    return NULL;
}

int dnn_planner_count(const DnnPlanner *planner, int *done) {
    (void)planner;
    return *done = 0;
}

const char *dnn_attention_wait(DnnAttention *plan) {
    (void)plan;
    return DNN_NOT_BUILT;
}

bool dnn_attention_run(DnnAttention *plan, const OpCall *call) {
    (void)plan, (void)call;
    return false;
}

#endif
