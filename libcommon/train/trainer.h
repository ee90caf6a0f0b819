// The model, the data and the device, put together. It knows nothing of the output folder.
//
//     trainer_open(&trainer, ...);  layout_plan(...);  trainer_start(...);      // then train/step.h
#pragma once

#include "adapters/files/read.h"
#include "adapters/targets.h"
#include "checkpoint/checkpoint.h"
#include "flow/modulation.h"
#include "model_files/model_folder.h"
#include "train/loader.h"
#include "train/model.h"
#include "train/optimizer.h"

// The forward and backward pass for one shape of micro-batch.
typedef struct {
    int64_t batch, image_tokens;
    Graph *graph;
} Pass;

typedef struct {
    TrainOptions *options;
    Cache *cache; // NULL if a plan or benchmark has none
    ModelSource *source;
    TransformerConfig config;
    BaseModel base;            // unset in a plan or benchmark
    const TensorFiles *stored; // the transformer's, for their types; NULL if a plan or benchmark finds none
    Dataset dataset;
    char *base_title;      // as results name the model; unset like `base`
    json_t *inheritable;   // train/output/inherit.h
    json_t *content_notes; // model_files/contents.h; run.json keeps them
    TrainModel model;
    AdapterFile initial; // --init-lora
    int64_t total_steps;

    Runtime *runtime;
    AdapterTargets targets;
    Adapter *lora; // NULL in a full fine-tune
    Pass *passes;
    int pass_count;
    Optimizer optimizer;
    bool updates_in_pass;

    ModulationWindow window;   // has no graph if the modulation is trained, and so a part of each pass
    int64_t window_start;      // the share's number of its first sample; negative before the first evaluation
    int64_t windows_evaluated; // with the next: what modulation has cost so far
    double window_seconds;
    Order order;
    Share share;
    Loader *loader;
    const MicroBatch *staged; // the next one, if its inputs are already on their way to the device
    RunPosition at;
    int tries; // at the next step that overflowed their loss scale
    // Some rank could not read the cache. The step after `at` cannot be taken, but the state is sound.
    bool cache_read_failed;
    bool read_failed; // on this rank
    Error starved_by;
} Trainer;

// Opens the cache, the model and the device, builds a first layout of the graphs, and resolves the options
// that depend on them. It reads no weight. Close the trainer even after a failure.
bool trainer_open(Trainer *trainer, TrainOptions *options, const Options *parsed, Error *error);
void trainer_close(Trainer *trainer);

// Finds the weights that the graphs name. A plan or benchmark has none.
bool trainer_bind(Trainer *trainer, Error *error);

// Makes the next micro-batch the first one of the step after `at`.
bool trainer_rewind(Trainer *trainer, Error *error);

// Loads the model, and the adapter from `checkpoint` or else its starting values.
bool trainer_start(Trainer *trainer, const Checkpoint *checkpoint, Error *error);
