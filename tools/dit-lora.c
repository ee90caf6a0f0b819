#include "base/files.h"
#include "base/memory.h"
#include "cli/tool.h"
#include "commands/lora.h"

#include <omp.h>
#include <string.h>

#define COMMANDS "info FILE | convert --to diffusers|kohya IN OUT | merge --model M LORA OUT"

typedef struct {
    CommonOptions common;
    StringList words;
    LoraCommandOptions command;
} Settings;

#define WRITES "command=convert|merge"
#define OWN(field) offsetof(Settings, command.field)

static const Option own_options[] = {
    {"command", OPTION_STRINGS, offsetof(Settings, words), .positional = true},
    {"to", OPTION_CHOICE, OWN(format), .aliases = "save-format", .choices = "diffusers|kohya|single-file",
     .needs = WRITES,
     .help = "the layout to write; merge writes a single file if OUT ends in .safetensors, else a folder"},
    {"save-precision", OPTION_CHOICE, OWN(precision), "auto", "the number type; auto keeps the input's",
     .choices = "auto|bf16|fp16|fp32|float", .needs = WRITES},
    {"model", OPTION_MODEL, OWN(model), .value_name = "M", .aliases = "pretrained-model-name-or-path",
     .help = "the model to merge into; convert checks the adapter against it, and takes the family from it",
     .needs = WRITES},
    {"lora-scale", OPTION_DOUBLE, OWN(strength), "1", "multiplies the adapter's strength", .min = -100,
     .max = 100, .needs = WRITES},
    {"transformer-only", OPTION_FLAG, OWN(transformer_only),
     .help = "leave out what the adapter has for text encoders", .needs = WRITES},
    {0}};

static const Tool tool = {
    .name = "dit-lora",
    .summary = "Describes, converts and merges LoRA and DoRA files in diffusers', PEFT's, kohya's and XLabs' "
               "layouts.",
    .example = "dit-lora convert --to kohya output/pytorch_lora_weights.safetensors bear.safetensors",
    .usage = COMMANDS " [OPTION]...",
    .notes = "Commands:\n"
             "  info FILE       layout, rank, alpha, base model, trigger word and settings\n"
             "  convert IN OUT  the same adapter in another layout, number type or strength\n"
             "  merge LORA OUT  the model's transformer with the adapter in its weights",
    .everyday = "to|model|lora-scale",
    .groups = {{"Command", own_options, 0}, {"Common", common_options, offsetof(Settings, common)}}};

// A config file's save_format is that of the run's adapter, so only the flag makes a folder of such a name.
static void settle_single_file(LoraCommandOptions *command, const Options *options) {
    if (!command->format || !strcmp(command->format, "single-file") ||
        (!strcmp(command->format, "diffusers") && options_typed(options, "to")))
        return;
    options_unused(options, "to", "here: merge writes a whole model, and convert writes an adapter");
    command->format = NULL;
}

static bool run(void *opaque, Options *options, Error *error) {
    static const struct {
        const char *name;
        int paths;
        bool (*run)(const LoraCommandOptions *options, const char *const *paths, Error *error);
    } commands[] = {{"info", 1, lora_command_info},
                    {"convert", 2, lora_command_convert},
                    {"merge", 2, lora_command_merge}};
    Settings *settings = opaque;
    StringList words = settings->words;
    if (words.count == 0)
        return fail_usage(error, "no command was given; use " COMMANDS);
    if (settings->common.threads)
        omp_set_num_threads((int)settings->common.threads);
    for (int i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(words.items[0], commands[i].name) != 0)
            continue;
        if (words.count != 1 + commands[i].paths || !words.items[words.count - 1][0])
            return fail_usage(error, "%s takes %s; use " COMMANDS, commands[i].name,
                              commands[i].paths == 1 ? "one file" : "an adapter and a path to write");
        if (commands[i].run == lora_command_merge && path_has_suffix(words.items[2], ".safetensors"))
            settle_single_file(&settings->command, options);
        return commands[i].run(&settings->command, words.items + 1, error);
    }
    return fail_usage(error, "there is no command `%s`; use " COMMANDS, words.items[0]);
}

int main(int argc, char **argv) {
    Settings settings = {0};
    return tool_main(&tool, argc, argv, &settings, run);
}
