// The engine's entry point. Every tool does the same with its graphs: choose a device and a precision, plan,
// then run.
//
//     runtime_open(&options, &runtime, error);
//     Graph *g = runtime_graph(runtime, "vae");             // as many as there are shapes
//     ... build g ...
//     runtime_bind(runtime, "vae", files, error);           // names and shapes are checked here
//     runtime_plan(runtime, &(RuntimeNeeds){.host_bytes = ...}, error);
//     if (options.plan)
//         return runtime_print_plan(...);
//     runtime_start(runtime, error);
//     runtime_write(runtime, g, "pixels", pixels, DTYPE_F32, error);
//     runtime_run(runtime, g, error);
//     runtime_read(runtime, g, "moments", moments, DTYPE_F32, error);
//
// All graphs of a runtime share one arena, which never grows, and take turns in its scratch region: write
// all inputs of a graph, run it and read its outputs before turning to another.
#pragma once

#include "engine/plan/plan_request.h"

typedef struct {
    const char *device;          // --device
    const char *mixed_precision; // --mixed-precision: auto, bf16, fp16 or no
    int64_t memory_budget;       // --memory-budget in bytes, or 0 for what is free
    int64_t host_memory;         // --host-memory in bytes, or 0 for the default
    int64_t threads;             // --threads, or 0
    bool plan;                   // --plan
    const char *gpu;             // --gpu: plan for this card and open no device; or NULL
    int64_t gpus;                // --gpus: with --plan, the ranks to plan for; or 0
    bool profile;                // --profile
    bool deterministic;          // --deterministic
    bool avoids_fp16;            // for the encoders: fp32 is used where fp16 would be
    bool joins_ranks;            // the launcher's ranks all run the same plan, and exchange gradients
} RuntimeOptions;

typedef struct {
    int64_t host_bytes; // the most host memory that the caller will allocate from now on
    int64_t disk_bytes; // the disk space that the caller will use
    Recompute recompute;
    const char *remedy; // advice for the out-of-memory error, or NULL
    bool stream_all;    // keep no frozen matrix resident, whatever the budget
    StepProfile step;
    int64_t reserved_bytes;   // --reserve: device memory to leave free
    const char *spill_folder; // where a spill file goes if TMPDIR is unset or a tmpfs; NULL means /var/tmp
    Pinning pinning;
} RuntimeNeeds;

typedef struct Runtime Runtime;

// After a failure `*runtime` is NULL.
bool runtime_open(const RuntimeOptions *options, Runtime **runtime, Error *error);
void runtime_close(Runtime *runtime); // accepts NULL; destroys the graphs

// Forgets every graph, weight and parameter, and the plan. Not allowed after runtime_start.
void runtime_clear(Runtime *runtime);

// What --mixed-precision resolved to on this device: DTYPE_BF16, DTYPE_F16 or DTYPE_F32.
DType runtime_precision(const Runtime *runtime);
const DeviceInfo *runtime_device(const Runtime *runtime);
// By default the working copy has the runtime's precision, and the master and the gradient are fp32.
Parameters *runtime_parameters(const Runtime *runtime);

// Sets the quantization of the component's frozen linear layers, in the graphs that are built from now until
// runtime_clear. Layers that are stored as fp8 in `files` stay fp8. `files` may be NULL.
void runtime_set_quantization(Runtime *runtime, const char *component, BasePrecision precision,
                              const TensorFiles *files);

// A new, empty graph in the runtime's precision.
Graph *runtime_graph(Runtime *runtime, const char *component);

// Finds every weight that the component's graphs name. `files` outlives the runtime. The weights of a
// component that is never bound are random, for benchmarks. After runtime_start, this also reloads the
// weights.
bool runtime_bind(Runtime *runtime, const char *component, const TensorFiles *files, Error *error);

// Decides what is resident, offloaded, sharded and recomputed. When nothing fits it fails, saying what is
// needed; under --plan it succeeds, and runtime_print_plan fails instead.
bool runtime_plan(Runtime *runtime, const RuntimeNeeds *needs, Error *error);

// Makes a plan only to rate it, and keeps nothing. Compare the results with best_candidate. Like
// runtime_plan, every rank must call it.
Candidate runtime_try_plan(Runtime *runtime, const RuntimeNeeds *needs);

// Prints the plan, as a table or a line of JSON, for a step of `passes` passes on `micro_batch` samples. The
// costs are those of RuntimeNeeds.step; if that is empty, of `passes` runs of `g`. With a `mix`, which
// may be NULL, it adds the run's modelled time, for which it times a few ops on the device.
bool runtime_print_plan(const Runtime *runtime, const Graph *g, int64_t passes, int64_t micro_batch,
                        const RunMix *mix, bool json, Error *error);

// Allocates, warms up each library call, zeroes the states and loads every weight that is not streamed from
// its files.
bool runtime_start(Runtime *runtime, Error *error);

// `data` is dense, of `type`, and has the tensor's shape; floating types are converted. It may be reused as
// soon as the call returns.
bool runtime_write(Runtime *runtime, const Graph *g, const char *input, const void *data, DType type,
                   Error *error);
bool runtime_run(Runtime *runtime, const Graph *g, Error *error);
// For a step's last pass: among several ranks, it also all-reduces the gradient.
bool runtime_run_last(Runtime *runtime, const Graph *g, Error *error);
bool runtime_read(Runtime *runtime, const Graph *g, const char *output, void *data, DType type, Error *error);
// A read that does not wait: other graphs may run after it, and `data` is filled by the time that
// runtime_finish_reads returns.
bool runtime_queue_read(Runtime *runtime, const Graph *g, const char *output, void *data, DType type,
                        Error *error);
bool runtime_finish_reads(Runtime *runtime, Error *error);

// One trained tensor's part of a state; `values` is dense. Writing the master writes the working copy too,
// and a state that no graph uses is skipped. Every rank makes the same writes. Only rank 0 reads.
bool runtime_write_state(Runtime *runtime, StateKind kind, const TrainedTensor *tensor, const float *values,
                         Error *error);
bool runtime_read_state(Runtime *runtime, StateKind kind, const TrainedTensor *tensor, float *values,
                        Error *error);
// Elements [first, first + count) of an auxiliary state, in its own type.
bool runtime_write_aux(Runtime *runtime, const AuxState *aux, int64_t first, int64_t count, const void *data,
                       Error *error);
bool runtime_read_aux(Runtime *runtime, const AuxState *aux, int64_t first, int64_t count, void *data,
                      Error *error);

// Every rank calls this for each save. The other ranks block here, and serve rank 0's reads of their shards.
// Rank 0 calls it after its last read, which releases them.
bool runtime_serve_shards(Runtime *runtime, Error *error);
// Whether a run of this graph exchanges shards, so that all ranks must run it at the same time.
bool runtime_needs_lockstep(const Runtime *runtime, const Graph *g);

// Measured, after runtime_start: the device memory in use, or on a CPU the process's peak resident size.
int64_t runtime_peak_bytes(const Runtime *runtime);
// The FLOPs of the products and attention in one run of a planned graph, without recomputation.
double runtime_flops(const Runtime *runtime, const Graph *g);
// The card's published peak for the step's mix of 8-, 16- and 32-bit products, in FLOP/s; 0 if it is not
// known.
double runtime_peak_flops(const Runtime *runtime);
// The fraction of `seconds`, the time of `steps` steps, that went to streaming. On a GPU it is partly
// estimated from the assumed speed of the bus.
double runtime_streaming_share(const Runtime *runtime, int64_t steps, double seconds);
// Under --profile, prints the time by op, as the mean of the `steps` steps since the start. It leaves out
// the graphs that run rarely.
void runtime_print_profile(const Runtime *runtime, int64_t steps);
// Logs a one-line summary of the plan, and warns if it needs the disk.
void runtime_log_plan(const Runtime *runtime, const Graph *g);
