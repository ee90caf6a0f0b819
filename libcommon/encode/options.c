// The encoders' flags. They are apart from their code, since every tool links every option table.
#include "encode/encode.h"
#include "models/parts.h"

enum { MAX_PLANNED_RESOLUTION = 16384 };

const Option encode_options[] = {
    {"shard", OPTION_STRING, offsetof(EncodeOptions, shard), .value_name = "I/N",
     .help = "encode only share I of N, counting from 0 or from 1"},
    {"resolution", OPTION_INTS, offsetof(EncodeOptions, resolutions), .min = 16,
     .max = MAX_PLANNED_RESOLUTION,
     .help = "with --plan: plan for one image of this size, which needs no cache"},
    {"verify", OPTION_FLAG, offsetof(EncodeOptions, verify),
     .help = "check every record that is reused, even in a large cache, and encode the damaged ones again",
     .needs = "!plan"},
    {0}};

const Option text_encode_options[] = {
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
    {"max-sequence-length", OPTION_INT, offsetof(TextOptions, max_sequence_length), .min = 2, .max = 8192,
     .needs = "!keep-model",
     .help = "tokens that each text is cut at; if absent, the model's own, such as 512 for FLUX.1-dev"},
    {TEXT_MASK_FLAG, OPTION_FLAG, offsetof(TextOptions, masks_t5), .needs = "!keep-model",
     .help = "mask the padding in T5, and in FLUX.1's transformer too, as kohya does; the cache remembers it "
             "until =false"},
    {0}};
