#include "cli/tool.h"
#include "engine/runtime_options.h"
#include "model_files/family_name.h"
#include "validate/validate.h"

static const Tool tool = {.name = "dit-validate",
                          .summary = "Renders the prompts and measures the held-out loss for each new "
                                     "save, in validation/index.html.",
                          .example =
                              "dit-validate --cache ./cache output/\n"
                              "dit-validate my-lora.safetensors --validation-prompt \"sks bear on a beach\"",
                          .everyday = "cache|output-dir|validation-prompt|lora-scale|config",
                          .model_family = model_family_name,
                          .is_silent_when_idle = true,
                          .settles_options = true,
                          .groups = {{"Validation", validate_options, 0},
                                     {"Common", common_options, offsetof(ValidateOptions, common)},
                                     {"Model", model_options, offsetof(ValidateOptions, model)},
                                     {"Device", runtime_options, offsetof(ValidateOptions, runtime)}}};

static bool run(void *settings, Options *options, Error *error) {
    return validate_main(settings, options, error);
}

int main(int argc, char **argv) {
    ValidateOptions settings = {0};
    return tool_main(&tool, argc, argv, &settings, run);
}
