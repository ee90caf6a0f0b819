// The model, the data and the device, put together. It knows nothing of the output folder.
//
//     trainer_open(&trainer, ...);  trainer_plan(...);  trainer_start(...);      // then train/step.h
#pragma once

#include "adapters/lora_file.h"
#include "checkpoint/checkpoint.h"
#include "flow/modulation.h"
#include "train/loader.h"

// The forward and backward pass for one shape of micro-batch.
typedef struct {
    FluxShape shape;
    Graph *graph;
} Pass;

typedef struct {
    TrainOptions *options;
    Cache *cache; // NULL if a plan or benchmark has none
    ModelSource *source;
    FluxConfig config;
    Dataset dataset;
    LoraFile initial; // --init-lora
    int64_t total_steps;

    Runtime *runtime;
    Lora *lora;
    Pass *passes;
    int pass_count;
    Graph *update;

    ModulationWindow window;
    int64_t window_start;      // the position of its first sample; negative before the first evaluation
    int64_t windows_evaluated; // with the next: what modulation has cost so far
    double window_seconds;
    Order order;
    Loader *loader;
    RunPosition at;
} Trainer;

// Opens the cache, the model and the device, builds the graphs, and resolves the options that depend on them.
// It reads no weight. Close the trainer even after a failure.
bool trainer_open(Trainer *trainer, TrainOptions *options, bool rank_given, Error *error);
void trainer_close(Trainer *trainer);

// `host_bytes` is what the caller will hold beyond the trainer's own.
bool trainer_plan(Trainer *trainer, int64_t host_bytes, int64_t disk_bytes, Error *error);

// Loads the model, and the adapter from `checkpoint` or else its starting values.
bool trainer_start(Trainer *trainer, const Checkpoint *checkpoint, Error *error);

const Graph *trainer_pass(const Trainer *trainer, int bucket, int64_t batch);
// A whole batch of the largest bucket.
const Graph *trainer_largest_pass(const Trainer *trainer);
