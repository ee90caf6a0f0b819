#include "cli/tool.h"
#include "commands/tools.h"

int main(int argc, char **argv) {
    return tool_main(&cache_tool, argc, argv, &(CacheSettings){0}, cache_main);
}
