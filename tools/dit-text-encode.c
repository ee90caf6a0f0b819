#include "commands/tools.h"
#include "dataset/sources/config_record.h"
#include "ranks/ranks.h"

static bool run(void *settings, Options *options, Error *error) {
    TextEncodeSettings *own = settings;
    own->text.masks_t5_given = options_given(options, "apply-t5-attn-mask");
    // In a shared config, these keys are dit-bucket's too.
    if (options_typed(options, "append") && !own->text.prompts.count && !own->text.prompts_file)
        options_unused(options, "append", "without --validation-prompt or --validation-prompts");
    if (options_typed(options, "resolution"))
        options_unused(options, "resolution", "on texts");
    return config_record_check(own->encode.common.cache, options, own->encode.runtime.plan, error) &&
           encode_texts(&own->encode, &own->text, error);
}

int main(int argc, char **argv) {
    return ranks_main(&text_encode_tool, argc, argv, &(TextEncodeSettings){0}, run);
}
