// The pictures that are still to be made. A picture's file name holds a hash of everything that decides its
// pixels, so the folder itself shows what is done.
#pragma once

#include "base/pool.h"
#include "validate/pairs.h"
#include "validate/targets.h"

typedef struct {
    const char *prompt, *negative_prompt; // the second is NULL without classifier-free guidance
    SamplerSettings sampler;
    int64_t seed;
    double scale; // --lora-scale
    const char *path;
    const Sample *pair; // whose references it is drawn from; or NULL
    bool has_target;    // its prompt is that pair's caption, so the pair's picture is what it should become
} Picture;

static inline ReferenceSizes picture_reference_sizes(const Picture *picture) {
    return picture->pair ? reference_sizes_of(picture->pair) : (ReferenceSizes){0};
}

// The page shows this many of pair_picture beside it.
static inline int picture_shown_count(const Picture *picture) {
    return picture->pair ? picture->pair->reference_count + picture->has_target : 0;
}

typedef struct {
    Picture *items; // those of one scale are together
    int64_t count;
    Pool strings;
} PictureList;

// Whether any picture depends on the target's trigger word.
bool pictures_need_trigger(const Setup *setup);
// The base model's fingerprint, combined with the three precision flags unless they have their defaults.
Hash model_identity(const Setup *setup);

// Adds the target's missing pictures to an empty list; under --dump, its first picture, missing or not.
// `weights` is the hash of its weights, and `model_label` (see setup_model_label) and `trigger` may be NULL.
// Every picture, missing or not, is described in `described`, the "pictures" of the target's entry in the
// index. Release the list even after a failure.
bool pictures_missing(const Setup *setup, const Pairs *pairs, const char *model_label, const Target *target,
                      Hash weights, const char *trigger, json_t *described, PictureList *list, Error *error);
// For --plan: adds `count` pictures without paths, one for each prompt and then each pair. Any past the last
// have no prompt.
void pictures_to_plan(const Setup *setup, const Pairs *pairs, int64_t count, PictureList *list);
void pictures_release(PictureList *list);
