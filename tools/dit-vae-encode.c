#include "commands/later_stages.h"
#include "encode/encode.h"
#include "engine/runtime_options.h"
#include "ranks/ranks.h"

static const Tool tool = {.name = "dit-vae-encode",
                          .summary = "Encodes the images that a cache has no latents for.",
                          .example = "dit-vae-encode --cache ./cache --model black-forest-labs/FLUX.1-dev",
                          .notes = "The cache remembers the model and the precision, so they are given once.",
                          .later = &later_stages,
                          .everyday = "cache|model|config|device|memory-budget",
                          .groups = {{"Work", encode_options, 0},
                                     {"Model", model_options, offsetof(EncodeOptions, model)},
                                     {"Device", runtime_options, offsetof(EncodeOptions, runtime)},
                                     {"Common", common_options, offsetof(EncodeOptions, common)}}};

static bool run(void *settings, Options *options, Error *error) {
    const EncodeOptions *own = settings;
    // In a config file it is dit-bucket's.
    if (!own->runtime.plan && options_typed(options, "resolution"))
        options_unused(options, "resolution", "without --plan; dit-bucket chooses the sizes");
    return encode_latents(own, error);
}

int main(int argc, char **argv) {
    EncodeOptions settings = {0};
    return ranks_main(&tool, argc, argv, &settings, run);
}
