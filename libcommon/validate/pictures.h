// The pictures that are still to be made. A picture's file name holds a hash of all that decides it, so the
// folder itself shows what is done.
#pragma once

#include "cache-format/cache.h"
#include "generate/sampler.h"
#include "validate/targets.h"

typedef struct {
    char *prompt, *negative_prompt; // the second is NULL without classifier-free guidance
    SamplerSettings sampler;
    int64_t seed;
    double scale;
    char *path;
} Picture;

typedef struct {
    Picture *items; // those of one scale are together
    int64_t count;
} PictureList;

typedef struct {
    const ValidateOptions *options;
    const Cache *cache;
    const TransformerConfig *config;
    json_t *prompts;                 // entries, as in dataset/prompts.h
    SamplerSettings sampler;         // for a prompt with no settings of its own
    Hash model;                      // the transformer's fingerprint
    Hash model_content, vae_content; // as in model_files/contents.h
} PictureRecipe;

static inline int64_t recipe_prompt_count(const PictureRecipe *recipe) {
    return (int64_t)json_array_size(recipe->prompts);
}

static inline bool recipe_draws(const PictureRecipe *recipe) {
    return recipe_prompt_count(recipe) && (recipe->options->dump || !recipe->options->dump_loss);
}

// For one of the prompts, or for NULL.
SamplerSettings recipe_sampler(const PictureRecipe *recipe, const json_t *prompt);
// Whether a picture depends on the target's trigger word.
bool recipe_needs_trigger(const PictureRecipe *recipe);
// Of the model, as the three precision flags leave it.
Hash recipe_model_identity(const PictureRecipe *recipe);

typedef struct {
    const Target *target;
    Hash identity;       // of its weights
    const char *trigger; // or NULL
} PictureTarget;

// The target's missing pictures; under --dump, its first one whether missing or not. Missing or not, each is
// described in `described`, the "pictures" of its index's entry. Release the list even after a failure.
bool pictures_missing(const PictureRecipe *recipe, const PictureTarget *target, json_t *described,
                      PictureList *list, Error *error);
void pictures_release(PictureList *list);
