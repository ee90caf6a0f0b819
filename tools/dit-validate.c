#include "cli/tool.h"
#include "commands/tools.h"
#include "validate/validate.h"

static bool run(void *settings, Options *options, Error *error) {
    return validate_main(settings, options, error);
}

int main(int argc, char **argv) {
    return tool_main(&validate_tool, argc, argv, &(ValidateOptions){0}, run);
}
