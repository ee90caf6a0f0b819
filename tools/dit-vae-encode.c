#include "commands/tools.h"
#include "dataset/sources/config_record.h"
#include "ranks/ranks.h"

static bool run(void *settings, Options *options, Error *error) {
    const EncodeOptions *own = settings;
    // In a config file it is dit-bucket's.
    if (!own->runtime.plan && options_typed(options, "resolution"))
        options_unused(options, "resolution", "without --plan; dit-bucket chooses the sizes");
    return config_record_check(own->common.cache, options, own->runtime.plan, error) &&
           encode_latents(own, error);
}

int main(int argc, char **argv) {
    return ranks_main(&vae_encode_tool, argc, argv, &(EncodeOptions){0}, run);
}
