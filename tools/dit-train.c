#include "engine/runtime_options.h"
#include "model_files/family_name.h"
#include "ranks/ranks.h"
#include "train/train.h"

static const Tool tool = {
    .name = "dit-train",
    .summary =
        "Trains a LoRA for FLUX.1 or SD3, or all their weights, on a prepared cache. Run it again to resume.",
    .example = "dit-train --cache ./cache --max-train-steps 1000\n"
               "dit-train --plan --model flux1-dev --resolution 1024 --gpu rtx-4090",
    .model_family = model_family_name,
    .settles_options = true,
    .find_faults = train_options_find_faults,
    .everyday = "cache|output-dir|max-train-steps|learning-rate|lora-rank|train-batch-size|optimizer|"
                "save-format|config|memory-budget|plan",
    .groups = {{"Run", run_options, 0},
               {"Recipe", recipe_options, offsetof(TrainOptions, recipe)},
               {"Metadata", metadata_options, offsetof(TrainOptions, metadata)},
               {"Common", common_options, offsetof(TrainOptions, common)},
               {"Model", model_options, offsetof(TrainOptions, model)},
               {"Device", runtime_options, offsetof(TrainOptions, runtime)},
               {"Memory and measurement", engine_options, 0},
               {"Under a launcher", rank_options, offsetof(TrainOptions, rank_timeout_seconds)}}};

static bool run(void *settings, Options *options, Error *error) {
    return train_main(settings, options, error);
}

int main(int argc, char **argv) {
    TrainOptions settings = {0};
    return ranks_main(&tool, argc, argv, &settings, run);
}
