// What all of a round's work shares: the cache, the model, the prompts and the sampler's settings.
#pragma once

#include "validate/pictures.h"

typedef struct {
    Cache *cache; // NULL for a plan without one
    ModelSource *source;
    ModelSource *cached_model; // opened only to lend its scheduler
    const JsonFile *scheduler; // NULL unless pictures are drawn
    TransformerConfig config;
    PictureRecipe recipe;
    json_t *run_config;
} Setup;

// Opens no device. `run`, which may be NULL, is the folder of the run whose model is the default. Close it
// even after a failure.
bool setup_open(Setup *setup, const ValidateOptions *options, const Options *parsed, const char *run,
                Error *error);
void setup_close(Setup *setup); // accepts a zeroed one
