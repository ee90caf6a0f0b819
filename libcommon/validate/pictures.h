// The pictures that are still to be made. A picture's file name holds a hash of all that decides it, so the
// folder itself shows what is done.
#pragma once

#include "cache-format/cache.h"
#include "flow/sampler.h"
#include "validate/subjects.h"

typedef struct {
    const char *prompt;
    double scale;
    int64_t seed;
    char *path;
} Picture;

typedef struct {
    Picture *items; // those of one scale are together
    int64_t count;
} PictureList;

typedef struct {
    const ValidateOptions *options;
    const Cache *cache;
    StringList prompts;
    const char *negative_prompt; // NULL if the sampler has no use for one
    SamplerSettings sampler;
    Hash model;
} PictureRecipe;

// Of the model, as --base-model-precision and --matmul-precision leave it.
Hash pictures_model_identity(const PictureRecipe *recipe);

// The subject's missing pictures; under --dump, its first one whether missing or not. Missing or not, each is
// described in `described`, the "pictures" of its ledger's entry.
PictureList pictures_missing(const PictureRecipe *recipe, const Subject *subject, Hash identity,
                             json_t *described);
void pictures_release(PictureList *list);
