// Which layers a run adapts, and each one's kind, shape and scale.
#pragma once

#include "adapters/patterns.h"
#include "adapters/targets.h"
#include "train/options.h"

typedef struct {
    const Recipe *recipe;
    const AdapterFile *initial; // a LoKr's layers keep the shapes that they have there
    AdapterTargets targets;
    LayerPattern ranks, factors;
} AdapterRecipe;

// The recipe's options have been checked. It and `initial` outlive the result.
AdapterRecipe adapter_recipe_create(const Recipe *recipe, const Family *family, const AdapterFile *initial);
void adapter_recipe_release(AdapterRecipe *adapter_recipe); // accepts a zeroed one

// They refer to `adapter_recipe`.
AdapterSettings adapter_recipe_settings(const AdapterRecipe *adapter_recipe, const Assistant *assistant);

// After the graphs are built: fails if --lora-target or a pattern does not suit the model.
bool adapter_recipe_check(const AdapterRecipe *adapter_recipe, const Adapter *adapter, Error *error);

// For a layer of this rank. An alpha of 0 stands for the rank, and a rank of 0 for a LoKr's whole w2.
static inline float adapter_scale(double alpha, int64_t rank) {
    return alpha > 0 && rank ? (float)(alpha / (double)rank) : 1;
}
