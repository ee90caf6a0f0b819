#include "cli/tool.h"
#include "commands/tools.h"

int main(int argc, char **argv) {
    return tool_main(&lora_tool, argc, argv, &(LoraSettings){0}, lora_main);
}
