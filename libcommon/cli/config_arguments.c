// Config files that hold arguments: one a line, or those of a saved command.
#include "base/encoding.h"
#include "cli/options_internal.h"

// Lines are often pasted from a script, so one pair of quotes around a whole value is dropped, even those of
// a word processor.
static char *unquote(char *text) {
    static const char *const pairs[][2] = {{"\"", "\""}, {"'", "'"}, {"\u201c", "\u201d"}};
    text_trim(text);
    for (int i = 0; i < COUNT_OF(pairs); i++) {
        size_t length = strlen(pairs[i][0]);
        char *last = strncmp(text, pairs[i][0], length) ? NULL : strstr(text + length, pairs[i][1]);
        if (last && !last[length]) {
            *last = '\0';
            return text + length;
        }
    }
    return text;
}

// Of sh, cmd or PowerShell.
static void drop_continuation(char *line) {
    size_t length = strlen(line);
    if (length > 0 && strchr("\\^`", line[length - 1]) && (length == 1 || strchr(" \t\"'", line[length - 2])))
        line[length - 1] = '\0';
}

// Whether a flag of ours or of another program follows in the text. Other words may start with two hyphens
// too.
static bool holds_flag(const Options *options, const char *text) {
    bool found = false;
    for (const char *at = text; !found && (at = strstr(at, "--")); at += 2) {
        AUTO_FREE char *name = string_prefix(at + 2, min_i64(strcspn(at + 2, "= \t"), 80));
        found = at > text && strchr(" \t\\^`", at[-1]) &&
                (options_use_of(options, name) != USE_UNKNOWN || options->foreign->has_option(NULL, name));
    }
    return found;
}

// In place, a flag and its value become --name=value. Messages show no value, since it may be a token.
static bool join_flag(const Options *options, char *line, Error *error) {
    char *gap = line + strcspn(line, "= \t");
    if (!*gap)
        return true;
    if (*gap != '=' && gap[strspn(gap, " \t")] == '=')
        return fail(error, "%.*s has a space before its =; write --name=value", (int)min_i64(gap - line, 80),
                    line);
    *gap = '\0';
    const char *plain = unquote(gap + 1);
    if (plain == gap + 1 && holds_flag(options, plain))
        return fail(error, "another flag follows %.80s; give each flag a line, or put the value in quotes",
                    line);
    *gap = '=';
    memmove(gap + 1, plain, strlen(plain) + 1);
    return true;
}

// Reading goes on, so that one run names every fault.
static void keep_fault(Options *options, const ConfigFile *file, int line, Error *error) {
    error_prefix(error, "%s, line %d", file->path, line);
    options_fault(options, error);
}

static bool split_lines(Options *options, char *text, ConfigFile *file, ArgumentList *arguments,
                        Error *error) {
    for (int number = 1; text; number++) {
        char *line = strsep(&text, "\n");
        text_trim(line);
        drop_continuation(line);
        text_trim(line);
        if (!line[0] || line[0] == '#')
            continue;
        if (arguments->count == MAX_CONFIG_VALUES)
            return fail(error, "line %d: it is past the limit of %d arguments; name folders, not their files",
                        number, MAX_CONFIG_VALUES);
        if (!is_flag(line) || join_flag(options, line, error))
            APPEND(arguments->items, arguments->count,
                   (Argument){.text = is_flag(line) ? line : unquote(line), .line = number});
        else
            keep_fault(options, file, number, error);
    }
    return true;
}

// Its hyphens may have become a dash, or follow colour codes or a character that does not show.
static bool is_damaged_flag(const char *text) {
    if (!strncmp(text, "\u2013", 3) || !strncmp(text, "\u2014", 3) || strchr(text, '\033'))
        return true;
    const char *ascii = text;
    while ((unsigned char)*ascii >= 0x80)
        ascii++;
    return is_flag(ascii) || (text[0] == '-' && text[1]);
}

static bool take_source(const Options *options, ConfigFile *file, const char *text, Error *error) {
    // Taken for a source, any of these would lose a setting.
    bool is_export = !strncmp(text, "export ", 7);
    if (setting_separator(text) || is_damaged_flag(text) || is_export || !strncmp(text, "```", 3)) {
        size_t shown = is_export ? 7 + strcspn(text + 7, "=: ") : strcspn(text, "=: ");
        AUTO_FREE char *name = string_prefix(text, shown);
        shown = options_use_of(options, name) == USE_UNKNOWN ? shown : strlen(text); // ours hold no token
        return fail(error, "'%.*s%s' is not an argument; write --name=value, with two plain hyphens",
                    (int)min_i64((int64_t)shown, 80), text, text[shown] ? "..." : "");
    }
    return config_file_set(file, CONFIG_SOURCES, json_string_nocheck(text), true, error);
}

// A value that is never used, such as an access token, may come from the environment.
static bool check_literal(const Options *options, const char *name, const Argument *first,
                          const Argument *last, Error *error) {
    for (const Argument *word = first; word <= last; word++)
        if (word->unknown && !options->foreign->is_ignored(name))
            return fail(error, "%.*s needs a shell to work it out; write its value instead",
                        (int)min_i64((int64_t)strcspn(word->unknown, " \"'\n:=-"), 80), word->unknown);
    return true;
}

// How many of the arguments after a bare flag are its values. Another program's flag may have several.
static int64_t count_values(OptionUse use, const Argument *next, const Argument *end) {
    int64_t count = 0;
    while (next + count < end && !is_flag(next[count].text) && (count == 0 || use == USE_UNKNOWN))
        count++;
    return use == USE_SWITCH && count && name_position(next->text, "true|True|1|false|False|0") < 0 ? 0
                                                                                                    : count;
}

// Moves `*at` to the last argument that it takes.
static bool take_flag(const Options *options, Argument **at, const Argument *end, ConfigFile *file,
                      Error *error) {
    char *joined = (*at)->text + 2, *name = strsep(&joined, "=");
    AUTO_FREE char *key = option_key(name);
    json_object_set_new_nocheck(file->lines, key, json_integer((*at)->line));
    OptionUse use = options_use_of(options, name);
    int64_t count = joined ? 0 : count_values(use, *at + 1, end);
    const Argument *flag = *at;
    *at += count;
    if (!check_literal(options, name, flag, *at, error))
        return false;
    if (!joined && !count)
        return use == USE_VALUE ? fail_needs_value(name, error)
                                : config_file_set(file, name, json_true(), false, error);
    json_t *value = count > 1 ? json_array() : json_string_nocheck(joined ? joined : flag[1].text);
    for (int64_t i = 1; count > 1 && i <= count; i++)
        json_array_append_new(value, json_string_nocheck(flag[i].text));
    const Binding *binding = options_find(options, name);
    return config_file_set(file, name, value, binding && option_is_list(binding->option), error);
}

static bool take_arguments(Options *options, const ArgumentList *list, ConfigFile *file, Error *error) {
    if (!list->count)
        return true;
    int loose_line = 0;
    for (Argument *at = list->items, *end = at + list->count; at < end; at++) {
        int line = at->line;
        bool is_source = !is_flag(at->text);
        bool ok = is_source ? check_literal(options, "", at, at, error) &&
                                  take_source(options, file, at->text, error)
                            : take_flag(options, &at, end, file, error);
        if (json_object_size(file->settings) > MAX_CONFIG_NAMES)
            return fail_within(error, "line %d", line);
        if (!ok)
            keep_fault(options, file, line, error);
        else if (is_source && !loose_line)
            loose_line = line;
    }
    // Foreign scripts take only flags, so such a word is the rest of a value.
    if (loose_line && file->script && options->foreign->recognises(file->settings, file->script)) {
        json_object_del(file->settings, CONFIG_SOURCES);
        error_set(error, STATUS_USAGE,
                  "a word belongs to no flag; put quotes around a value that has spaces");
        keep_fault(options, file, loose_line, error);
    }
    return true;
}

bool config_read_arguments(Options *options, char *text, ConfigFile *file, Error *error) {
    Pool pool = {0};
    ArgumentList list = {0};
    bool is_command = is_saved_command(text);
    bool ok = (is_command ? saved_command_read(options, text, &pool, file, &list, error)
                          : split_lines(options, text, file, &list, error)) &&
              take_arguments(options, &list, file, error);
    if (!is_command)
        free(list.items);
    pool_free(&pool);
    return ok;
}
