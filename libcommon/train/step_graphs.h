// The graphs of a training step: a forward and backward pass for each shape of micro-batch, the modulation
// window, and the optimizer's update.
#pragma once

#include "flow/modulation.h"
#include "train/adapter_recipe.h"
#include "train/data.h"
#include "train/model.h"
#include "train/optimizer.h"

// All that decides the graphs. What it points to outlives them.
typedef struct {
    const TrainModel *model;
    const TrainData *data;
    const Recipe *recipe; // the planner tries others than the one in the model's options
    int64_t micro_batch;  // the most samples in a pass
    bool fuses_update;    // see optimizer_fuse
} StepSpec;

int64_t step_pass_count(const StepSpec *spec); // in a step whose samples are all of one bucket
bool step_can_fuse_update(const StepSpec *spec);

typedef struct {
    StepSpec spec;
    AdapterRecipe adapter_recipe;
    Adapter *adapter;        // NULL in a full fine-tune
    Adapter *assistant_only; // for the graphs that have no trained adapter; NULL without an assistant
    PassGraphs passes;
    PassGraphs
        base_passes; // forward, without the trained adapter, for each pass; none unless targets need them
    const Graph *largest;   // the pass for a whole micro-batch of the heaviest shape
    bool trains_modulation; // it is then a part of each pass, and the window has no graph
    ModulationWindow window;
    Optimizer optimizer;
} StepGraphs;

typedef enum { LARGEST_PASS, PASS_OF_EACH_SIZE, EVERY_PASS } PassesWanted;

// Clears the model's runtime and builds them in it, so any earlier graphs are gone and the weights are
// unbound.
void step_graphs_build(StepGraphs *graphs, StepSpec spec, PassesWanted wanted);
void step_graphs_release(StepGraphs *graphs); // accepts zeroed ones

// For the planner. The graphs must include a pass of each size.
StepProfile step_graphs_profile(const StepGraphs *graphs);

// The type in which the passes take texts. In fp16 it is fp32 for a model whose texts pass that range.
DType step_graphs_text_type(const StepGraphs *graphs);

// Fails if --lora-target or a pattern of layers does not suit the model.
bool step_graphs_check_targets(const StepGraphs *graphs, Error *error);
