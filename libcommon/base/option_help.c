#include "base/memory.h"
#include "base/options_internal.h"

#include <stdio.h>
#include <string.h>

enum { HELP_COLUMN = 32, LINE_WIDTH = 100 };

static const char *value_name(const Option *option) {
    static const char *const fallbacks[] = {
        [OPTION_INT] = "N",         [OPTION_DOUBLE] = "X",        [OPTION_SIZE] = "SIZE",
        [OPTION_STRING] = "TEXT",   [OPTION_PATH] = "PATH",       [OPTION_MODEL] = "PATH",
        [OPTION_STRINGS] = "TEXT",  [OPTION_PATHS] = "PATH",      [OPTION_MODELS] = "PATH",
        [OPTION_INTS] = "N[,N...]", [OPTION_DOUBLES] = "X[,X...]"};
    if (option->value_name)
        return option->value_name;
    return option->choices ? option->choices : fallbacks[option->kind];
}

static void print_row(const char *label, const char *help) {
    int column = printf("  %s", label);
    for (const char *word = help; *word; word += strspn(word, " ")) {
        int length = (int)strcspn(word, " ");
        if (word == help ? column + 2 > HELP_COLUMN : column + 1 + length > LINE_WIDTH) {
            putchar('\n');
            column = 0;
        }
        column += printf("%*s%.*s", (int)max_i64(1, HELP_COLUMN - column), "", length, word);
        word += length;
    }
    putchar('\n');
}

static void print_option(const Option *option) {
    char *label = option->positional ? string_copy(value_name(option)) : string_format("--%s", option->name);
    if (!option->positional && option->kind != OPTION_FLAG)
        string_append(&label, " %s", value_name(option));
    char *help = string_copy(option->help);
    if (option->initial && option->initial[0])
        string_append(&help, " (default: %s)", option->initial);
    char *aliases = option->aliases ? string_copy(option->aliases) : NULL;
    for (char *rest = aliases; rest;)
        string_append(&help, "; also --%s", strsep(&rest, "|"));
    print_row(label, help);
    free(aliases);
    free(help);
    free(label);
}

static void print_usage(const Options *options) {
    const Tool *tool = options->tool;
    printf("Usage: %s %s", tool->name, tool->usage ? tool->usage : "[OPTION]...");
    for (int64_t i = 0; !tool->usage && i < options->count; i++)
        if (options->bindings[i].option->positional)
            printf(" [%s]...", value_name(options->bindings[i].option));
    printf("\n%s\n", tool->summary);
}

void options_print_help(const Options *options) {
    const Tool *tool = options->tool;
    puts("Example:");
    for (const char *line = tool->example; line && *line; line += *line == '\n') {
        int length = (int)strcspn(line, "\n");
        printf("  %.*s\n", length, line);
        line += length;
    }
    putchar('\n');
    print_usage(options);
    for (int i = 0; i < MAX_OPTION_GROUPS; i++) {
        const char *title = tool->groups[i].title;
        for (const Option *option = tool->groups[i].options; option && option->name; option++) {
            if (!option->help || options_find(options, option->name)->option != option)
                continue;
            if (title)
                printf("\n%s:\n", title);
            title = NULL;
            print_option(option);
        }
    }
    putchar('\n');
    print_row("--help", "print this");
    print_row("--version", "print the version");
    if (tool->notes)
        printf("\n%s\n", tool->notes);
}
