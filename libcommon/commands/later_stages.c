#include "commands/later_stages.h"

#include "engine/runtime_options.h"
#include "ranks/ranks.h"
#include "train/options.h"
#include "validate/options.h"

typedef struct {
    TrainOptions train;
    ValidateOptions validate;
} Settings;

#define AT(field) offsetof(Settings, field)

static void find_faults(void *untyped, Options *options) {
    Settings *settings = untyped;
    Error error;
    int64_t width_px, height_px;
    train_options_find_faults(&settings->train, options);
    if (settings->validate.size &&
        !parse_picture_size(settings->validate.size, &width_px, &height_px, &error))
        options_fault(options, &error);
}

const Tool later_stages = {.name = "dit-train",
                           .settings_bytes = sizeof(Settings),
                           .find_faults = find_faults,
                           .groups = {{"", run_options, AT(train)},
                                      {"", engine_options, AT(train)},
                                      {"", metadata_options, AT(train.metadata)},
                                      {"", recipe_options, AT(train.recipe)},
                                      {"", rank_options, AT(train.rank_timeout_seconds)},
                                      {"", common_options, AT(train.common)},
                                      {"", model_options, AT(train.model)},
                                      {"", runtime_options, AT(train.runtime)},
                                      {"", validate_options, AT(validate)}}};
