// What every tool does with its graphs: choose a device and a precision, plan, then run.
//
//     runtime_open(&options, &runtime, error);
//     Graph *g = runtime_graph(runtime, "vae");             // as many as there are shapes
//     ... build g ...
//     runtime_bind(runtime, "vae", files, error);           // names and shapes are checked here
//     runtime_plan(runtime, &(RuntimeNeeds){.host_bytes = ...}, error);
//     if (options.plan) runtime_print_plan(...); else runtime_start(runtime, error);
//     runtime_write(runtime, g, "pixels", pixels, DTYPE_F32, error);
//     runtime_run(runtime, g, error);
//     runtime_read(runtime, g, "moments", moments, DTYPE_F32, error);
//
// All graphs of a runtime share one arena, which never grows, and take turns in its scratch region: write
// all inputs of a graph, run it and read its outputs before turning to another.
#pragma once

#include "engine/graph.h"
#include "engine/schedule.h"
#include "kernels/device.h"

typedef struct {
    const char *device;          // --device
    const char *mixed_precision; // --mixed-precision: auto, bf16, fp16 or no
    int64_t memory_budget;       // --memory-budget in bytes, or 0 for what is free
    int64_t threads;             // --threads, or 0
    bool plan;                   // --plan
    const char *gpu;             // --gpu: plan for this card and open no device; or NULL
} RuntimeOptions;

typedef struct {
    int64_t host_bytes; // what the caller will hold at its peak, beyond what the process holds already
    int64_t disk_bytes; // what it will write
    Recompute recompute;
    const char *remedy; // what would need less memory, for when nothing fits; NULL if only more memory helps
    bool stream_all;    // keep no matrix resident, whatever the budget
} RuntimeNeeds;

typedef struct Runtime Runtime;

bool runtime_open(const RuntimeOptions *options, Runtime **runtime, Error *error);
void runtime_close(Runtime *runtime); // accepts NULL; destroys the graphs

// What --mixed-precision came to on this device: DTYPE_BF16 or DTYPE_F32.
DType runtime_precision(const Runtime *runtime);
const DeviceInfo *runtime_device(const Runtime *runtime);
// They start as (the precision, fp32 updates).
Parameters *runtime_parameters(const Runtime *runtime);

// A new, empty graph in the runtime's precision.
Graph *runtime_graph(Runtime *runtime, const char *component);

// Finds every weight that the component's graphs name. `files` outlives the runtime. The weights of a
// component that is never bound are random, for benchmarks. Once started, it loads the weights again.
bool runtime_bind(Runtime *runtime, const char *component, const TensorFiles *files, Error *error);

// Decides what is resident, streamed and recomputed. When nothing fits it fails, saying what is needed;
// under --plan it succeeds, and runtime_print_plan fails instead.
bool runtime_plan(Runtime *runtime, const RuntimeNeeds *needs, Error *error);

// Prints the plan, as a table or a line of JSON, for a step that runs `g` `passes` times on
// `micro_batch` samples.
bool runtime_print_plan(const Runtime *runtime, const Graph *g, int64_t passes, int64_t micro_batch,
                        bool json, Error *error);

// Allocates, warms up each library call, zeroes the states and loads the resident weights.
bool runtime_start(Runtime *runtime, Error *error);

// `data` is dense, of `type`, and has the tensor's shape; floating types are converted. It may be reused as
// soon as the call returns.
bool runtime_write(Runtime *runtime, const Graph *g, const char *input, const void *data, DType type,
                   Error *error);
bool runtime_run(Runtime *runtime, const Graph *g, Error *error);
bool runtime_read(Runtime *runtime, const Graph *g, const char *output, void *data, DType type, Error *error);

// One trained tensor's part of a state; `values` is dense. Writing the master writes the working copy too,
// and a state that no graph uses is passed over.
bool runtime_write_state(Runtime *runtime, StateKind kind, const TrainedTensor *tensor, const float *values,
                         Error *error);
bool runtime_read_state(Runtime *runtime, StateKind kind, const TrainedTensor *tensor, float *values,
                        Error *error);
// Elements [first, first + count) of a side state, in its own type.
bool runtime_write_side(Runtime *runtime, const SideState *side, int64_t first, int64_t count,
                        const void *data, Error *error);
bool runtime_read_side(Runtime *runtime, const SideState *side, int64_t first, int64_t count, void *data,
                       Error *error);

// Measured, once started: the device memory in use, or on a CPU the process's peak resident size.
int64_t runtime_peak_bytes(const Runtime *runtime);
// Of the products and attention that one run of a planned graph needs, without what is recomputed.
double runtime_flops(const Runtime *runtime, const Graph *g);
// Says in one line what the plan came to.
void runtime_describe(const Runtime *runtime, const Graph *g);
