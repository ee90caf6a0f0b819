#include "commands/later_stages.h"
#include "encode/encode.h"
#include "engine/runtime_options.h"
#include "model_files/family_name.h"
#include "ranks/ranks.h"

typedef struct {
    TextOptions text;
    EncodeOptions encode;
} Settings;

static const Option text_options[] = {
    {"validation-prompt", OPTION_STRINGS, offsetof(TextOptions, prompts), .value_name = "TEXT",
     .help = "a prompt for dit-validate; repeatable, and those given replace the cache's list"},
    {"validation-prompts", OPTION_PATH, offsetof(TextOptions, prompts_file), .value_name = "FILE",
     .help =
         "such prompts, one a line, each with its own --w, --h, --d, --s, --l, --g and --n if it needs them"},
    {"validation-negative-prompt", OPTION_STRING, offsetof(TextOptions, negative_prompt),
     .value_name = "TEXT",
     .help = "a negative prompt for dit-validate; it is encoded, and not added to the list"},
    {"extra-text", OPTION_STRINGS, offsetof(TextOptions, texts), .value_name = "TEXT",
     .help = "any other text to encode as it is, and not add to the list; repeatable"},
    {"keep-model", OPTION_FLAG, offsetof(TextOptions, keeps_model),
     .help = "use --model only to find the encoders that made the cache, and remember nothing of it"},
    {"append", OPTION_FLAG, offsetof(TextOptions, append), .help = "add the prompts to the list instead"},
    {"max-sequence-length", OPTION_INT, offsetof(TextOptions, max_sequence_length), .min = 2, .max = 4096,
     .needs = "!keep-model",
     .help = "T5 tokens that each text is padded or cut to; 512 for FLUX.1-dev or de-distilled, else 256"},
    {0}};

static const Tool tool = {
    .name = "dit-text-encode",
    .summary = "Encodes the captions and prompts that a cache lacks, and the empty prompt.",
    .example = "dit-text-encode --cache ./cache --validation-prompt \"sks bear in a forest\"",
    .notes = "The cache remembers the model, precision, length and prompts: give them once.",
    .model_family = model_family_name,
    .later = &later_stages,
    .everyday = "cache|validation-prompt|model|config|device|memory-budget",
    .groups = {{"Text", text_options, offsetof(Settings, text)},
               {"Work", encode_options, offsetof(Settings, encode)},
               {"Model", model_options, offsetof(Settings, encode.model)},
               {"Device", runtime_options, offsetof(Settings, encode.runtime)},
               {"Common", common_options, offsetof(Settings, encode.common)}}};

static bool run(void *settings, Options *options, Error *error) {
    const Settings *own = settings;
    // In a shared config, these keys are dit-bucket's too.
    if (options_typed(options, "append") && !own->text.prompts.count && !own->text.prompts_file)
        options_unused(options, "append", "without --validation-prompt or --validation-prompts");
    if (options_typed(options, "resolution"))
        options_unused(options, "resolution", "on texts");
    return encode_texts(&own->encode, &own->text, error);
}

int main(int argc, char **argv) {
    Settings settings = {0};
    return ranks_main(&tool, argc, argv, &settings, run);
}
