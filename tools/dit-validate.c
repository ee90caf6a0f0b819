#include "cli/tool.h"
#include "commands/tools.h"
#include "dataset/sources/config_record.h"
#include "validate/validate.h"

static bool run(void *settings, Options *options, Error *error) {
    const ValidateOptions *own = settings;
    return config_record_check(own->common.cache, options, own->runtime.plan, error) &&
           validate_main(settings, options, error);
}

int main(int argc, char **argv) {
    return tool_main(&validate_tool, argc, argv, &(ValidateOptions){0}, run);
}
