// --help and the man page: one walk over a tool's tables, in two styles.
#include "base/log.h"
#include "cli/options_internal.h"
#include "cli/tool.h"

#include <ctype.h>
#include <stdio.h>

enum { HELP_COLUMN = 32, MIN_LINE_WIDTH = 60, MAX_LINE_WIDTH = 100 };

typedef struct {
    void (*heading)(const char *title); // NULL stands for a gap
    void (*row)(const char *label, const char *help);
} Style;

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

static void print_option(const Style *style, const Option *option) {
    AUTO_FREE char *label =
        option->positional ? string_copy(value_name(option)) : string_format("--%s", option->name);
    if (!option->positional && option->kind != OPTION_FLAG)
        string_append(&label, " %s", value_name(option));
    AUTO_FREE char *help = string_copy(option->help);
    AUTO_FREE char *more = option->more_help ? option->more_help() : NULL;
    if (more)
        string_append(&help, ": %s", more);
    if (option->initial && option->initial[0])
        string_append(&help, " (default: %s)", option->initial);
    AUTO_FREE char *aliases = option->aliases ? string_copy(option->aliases) : NULL;
    for (char *rest = aliases; rest;)
        string_append(&help, "; also --%s", strsep(&rest, "|"));
    style->row(label, help);
}

static void print_options(const Style *style, const Options *options) {
    const Tool *tool = options->tool;
    AUTO_FREE char *everyday = tool->everyday ? string_copy(tool->everyday) : NULL;
    if (everyday)
        style->heading("Everyday");
    for (char *rest = everyday; rest;)
        print_option(style, options_find(options, strsep(&rest, "|"))->option);
    for (int i = 0; i < MAX_OPTION_GROUPS; i++) {
        const char *title = tool->groups[i].title;
        for (const Option *option = tool->groups[i].options; option && option->name; option++) {
            if (!option->help || options_find(options, option->name)->option != option ||
                name_position(option->name, tool->everyday) >= 0)
                continue;
            if (title)
                style->heading(title);
            title = NULL;
            print_option(style, option);
        }
    }
    style->heading(NULL);
    style->row("--help", "print the options; with =man, as a man page");
    style->row("--version", "print the version");
}

static char *usage_line(const Options *options) {
    const Tool *tool = options->tool;
    char *line = string_format("%s %s", tool->name, tool->usage ? tool->usage : "[OPTION]...");
    for (int64_t i = 0; !tool->usage && i < options->count; i++)
        if (options->bindings[i].option->positional)
            string_append(&line, " [%s]...", value_name(options->bindings[i].option));
    return line;
}

static void plain_heading(const char *title) {
    putchar('\n');
    if (title)
        printf("%s:\n", title);
}

// Goes on from `column` of the present line, with each line of the text indented.
static void print_wrapped(const char *text, int column, int indent) {
    int64_t width = max_i64(MIN_LINE_WIDTH, min_i64(log_columns(), MAX_LINE_WIDTH));
    for (const char *word = text; *word; word += strspn(word, " ")) {
        int length = (int)strcspn(word, " ");
        if (column && (word == text ? column + 2 > indent : column + 1 + length > width)) {
            putchar('\n');
            column = 0;
        }
        column += printf("%*s%.*s", (int)max_i64(column > 0, indent - column), "", length, word);
        word += length;
    }
    putchar('\n');
}

static void plain_row(const char *label, const char *help) {
    print_wrapped(help, printf("  %s", label), HELP_COLUMN);
}

void options_print_help(const Options *options) {
    const Tool *tool = options->tool;
    puts("Example:");
    for (const char *line = tool->example; line && *line; line += *line == '\n') {
        int length = (int)strcspn(line, "\n");
        printf("  %.*s\n", length, line);
        line += length;
    }
    AUTO_FREE char *usage = usage_line(options);
    printf("\nUsage: %s\n", usage);
    print_wrapped(tool->summary, 0, 0);
    print_options(&(Style){plain_heading, plain_row}, options);
    if (tool->notes)
        printf("\n%s\n", tool->notes);
}

// Escaped, so that roff prints each character as it is typed, and takes no line for a request.
static void roff_text(const char *before, const char *text, const char *after) {
    static const char *const escapes[] = {['\\'] = "\\e",  ['-'] = "\\-",   ['\''] = "\\(aq", ['`'] = "\\(ga",
                                          ['^'] = "\\(ha", ['~'] = "\\(ti", ['\n'] = "\n\\&", ['|'] = "|\\:"};
    printf("%s\\&", before);
    for (const unsigned char *letter = (const unsigned char *)text; *letter; letter++)
        if (*letter < COUNT_OF(escapes) && escapes[*letter])
            fputs(escapes[*letter], stdout);
        else
            putchar(*letter);
    puts(after);
}

static void roff_heading(const char *title) {
    roff_text(".SS ", title ? title : "About the tool", "");
}

static void roff_row(const char *label, const char *help) {
    roff_text(".TP\n\\fB", label, "\\fR");
    roff_text("", help, "");
}

void options_print_manual(const Options *options) {
    const Tool *tool = options->tool;
    fputs(".TH ", stdout);
    for (const char *letter = tool->name; *letter; letter++)
        putchar(toupper((unsigned char)*letter));
    printf(" 1 \"\" \"dit %s\"\n.nh\n.ad l\n.SH NAME\n%s \\- ", DIT_VERSION, tool->name);
    roff_text("", tool->summary, "");
    AUTO_FREE char *usage = usage_line(options);
    roff_text(".SH SYNOPSIS\n", usage, "");
    roff_text(".SH EXAMPLE\n.nf\n", tool->example, "\n.fi\n.SH OPTIONS");
    print_options(&(Style){roff_heading, roff_row}, options);
    if (tool->notes)
        roff_text(".SH NOTES\n.nf\n", tool->notes, "\n.fi");
    puts(".SH EXIT STATUS\n0 when done, 1 after a failure, 2 for wrong usage, and 75 when it should be tried "
         "again.");
}
