// Finds the command that starts a Python script, as people keep it in a .sh, .bat or .ps1 file.
#include "base/files.h"
#include "cli/options_internal.h"

#include <fnmatch.h>

enum { MAX_WARNINGS = 100 };

static const char *without_folder(const char *path) {
    const char *name = path_name(path), *backslash = strrchr(name, '\\');
    return backslash ? backslash + 1 : name;
}

// A notebook puts ! before a command.
static bool is_launcher(const char *word) {
    return !fnmatch("?([!a-z])@(python*([0-9.])|py|accelerate|torchrun|deepspeed)?(.exe)?([\"'])",
                    without_folder(word), FNM_EXTMATCH);
}

// Whether a launcher comes first, after any variables and wrappers, and goes on as a command would.
static bool starts_launcher(char *line) {
    for (char *word; (word = strsep(&line, " \t"));) {
        word += *word == '(';
        const char *rest = line ? line + strspn(line, " \t") : "";
        if (rest[0] && is_launcher(word))
            return !strncmp(rest, "launch", 6) || strspn(rest, "-\\^`$%") ||
                   (strstr(rest, ".py") && !strspn(rest, "=:"));
        const char *joint = name_position(word, "cd|source|.|conda|export") >= 0 ? strpbrk(rest, "&;") : NULL;
        if (joint)
            line += joint + strspn(joint, "&;") - line;
        else if (word[0] && !is_assignment(word) &&
                 name_position(word, "if|then|else|do|nohup|time|exec|env|call|&|uv|poetry|run|srun") < 0)
            break;
    }
    return false;
}

bool is_saved_command(const char *text) {
    AUTO_FREE char *copy = string_copy(text);
    for (char *rest = copy; rest;)
        if (starts_launcher(strsep(&rest, "\n")))
            return true;
    return false;
}

// The index of the Python script that a command launches, or -1.
static int64_t script_position(const ArgumentList *command) {
    bool is_launched = false;
    for (int64_t i = 0; i < command->count && strcmp(command->items[0].text, "echo") != 0; i++) {
        if (is_launched && path_has_suffix(command->items[i].text, ".py"))
            return i;
        is_launched = is_launched || is_launcher(command->items[i].text);
    }
    return -1;
}

// The first that is recognised, or else the first with a script. Those with "train" in their script's name go
// first, since one that fills a cache has many of the same flags.
static const ArgumentList *training_command(const Options *options, const CommandList *commands) {
    const ArgumentList *best = NULL;
    int best_score = -1;
    for (int64_t i = 0; i < commands->count; i++) {
        const ArgumentList *command = &commands->items[i];
        int64_t script = script_position(command);
        if (script < 0)
            continue;
        json_auto_t *flags = json_object();
        for (int64_t j = script + 1; j < command->count; j++) {
            AUTO_FREE char *flag =
                string_prefix(command->items[j].text, strcspn(command->items[j].text, "="));
            if (is_flag(flag))
                json_object_set_nocheck(flags, flag + 2, json_true());
        }
        const char *name = without_folder(command->items[script].text);
        int score = 2 * options->foreign->recognises(flags, name) + (strstr(name, "train") != NULL);
        if (score > best_score) {
            best = command;
            best_score = score;
        }
    }
    return best;
}

static void read_flags(const Argument *words, int64_t count, json_t *flags) {
    for (int64_t i = 0; i < count; i++) {
        const char *word = words[i].text;
        if (!is_flag(word) && !is_assignment(word))
            continue;
        AUTO_FREE char *key = option_key(word + strspn(word, "-"));
        const char *sign = strchr(word, '=');
        const char *value = sign                                           ? sign + 1
                            : i + 1 < count && words[i + 1].text[0] != '-' ? words[i + 1].text
                                                                           : "true";
        key[strcspn(key, "=")] = '\0';
        json_object_set_new_nocheck(flags, key, json_string_nocheck(value));
    }
}

static void warn(Options *options, const ConfigFile *file, int line, const char *text) {
    if (options->remark_count < MAX_WARNINGS)
        options_warn(options, "%s: line %d%s", file->path, line, text);
}

static bool check_other_command(Options *options, const ArgumentList *command, const ArgumentList *training,
                                ConfigFile *file, Error *error) {
    const Argument *first = command->items, *last = &command->items[command->count - 1];
    if (command > training && is_flag(first->text))
        return fail(
            error,
            "line %d: the command ends here, and more flags follow on line %d; end this line with \\, and "
            "keep comments out of the command",
            training->items[training->count - 1].line, first->line);
    int64_t script = script_position(command);
    if (script >= 0 && json_object_size(file->other_commands) < MAX_WARNINGS) {
        const char *name = without_folder(command->items[script].text);
        json_t *flags = json_object();
        read_flags(command->items + script + 1, command->count - script - 1, flags);
        json_object_set_new_nocheck(file->other_commands, name, flags);
        json_object_set_new_nocheck(file->lines, name, json_integer(first->line));
    }
    if (command < training && !strcasecmp(first->text, "cd") && !last->unknown &&
        strcmp(last->text, "./") != 0)
        warn(options, file, first->line,
             ": cd is not followed; a relative path starts at this file's folder");
    return true;
}

bool saved_command_read(Options *options, const char *text, Pool *pool, ConfigFile *file,
                        ArgumentList *arguments, Error *error) {
    CommandList commands;
    if (!shell_split(file->path, text, pool, &commands, error))
        return false;
    const ArgumentList *training = training_command(options, &commands);
    if (!training)
        return fail(error, "line 1: the command runs no .py script; keep only its arguments, one a line");
    for (int64_t i = 0; i < commands.count; i++)
        if (&commands.items[i] != training &&
            !check_other_command(options, &commands.items[i], training, file, error))
            return false;
    int64_t script = script_position(training);
    file->script = options_keep(options, string_copy(without_folder(training->items[script].text)));
    read_flags(training->items, script, file->launcher);
    *arguments = (ArgumentList){training->items + script + 1, training->count - script - 1};
    return true;
}
