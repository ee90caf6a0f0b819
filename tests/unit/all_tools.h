// The options of several tools as one, so that every part of a config file applies.
#pragma once

#include "dataset/subset.h"
#include "engine/runtime_options.h"
#include "train/options.h"
#include "validate/options.h"

typedef struct {
    TrainOptions train;
    Subset subset;
    ValidateOptions validate;
} AllSettings;

#define AT(field) offsetof(AllSettings, field)

static const Tool all_tools = {.name = "dit-all",
                               .groups = {{"", subset_image_options, AT(subset)},
                                          {"", subset_caption_options, AT(subset)},
                                          {"", subset_bucket_options, AT(subset)},
                                          {"", run_options, 0},
                                          {"", engine_options, 0},
                                          {"", recipe_options, AT(train.recipe)},
                                          {"", metadata_options, AT(train.metadata)},
                                          {"", common_options, AT(train.common)},
                                          {"", model_options, AT(train.model)},
                                          {"", runtime_options, AT(train.runtime)},
                                          {"", validate_options, AT(validate)}}};
