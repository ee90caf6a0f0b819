// The flags of dit-validate.
#pragma once

#include "engine/runtime.h"
#include "models/source.h"

typedef struct {
    CommonOptions common;
    ModelOptions model;
    RuntimeOptions runtime;

    StringList targets, prompts;
    const char *negative_prompt, *output_dir, *size, *dump;
    IntList training_resolutions;
    int64_t seed, steps;
    double guidance;

    DoubleList lora_scales;
} ValidateOptions;

extern const Option validate_options[];

// "768" or "768x512", in multiples of 16.
bool parse_picture_size(const char *text, int64_t *width_px, int64_t *height_px, Error *error);
