// Splits a script for sh, cmd or PowerShell into commands and words. It is done here and not by wordexp,
// which would read the environment, expand wildcards and know only sh.
#include "base/files.h"
#include "base/json.h"
#include "cli/config_file.h"

#include <ctype.h>

// SHELL_UNSTATED is sh, except that a Windows path keeps its backslashes.
typedef enum { SHELL_UNSTATED, SHELL_SH, SHELL_CMD, SHELL_POWERSHELL } Shell;

typedef struct {
    Shell shell;
    const char *at;
    int line;
    char quote; // the one that is open, or 0
    json_t *variables;
    int branches, subshells; // open ifs, loops and brackets
    bool is_conditional;     // the command comes after && or ||
    bool is_redirected;      // the next word is a file for a stream

    char *buffer; // holds all the words, each with a NUL after it
    int64_t used, word_start;
    Argument word; // its line is 0 between words
    ArgumentList command;
    CommandList commands;
    Pool *pool;
} Reader;

// cmd and PowerShell run only files with their own endings. Otherwise the way that lines are continued tells.
static Shell shell_of(const char *path, const char *text) {
    if (!strncmp(text, "#!", 2) || strstr(text, " \\\n"))
        return SHELL_SH;
    if (strstr(text, " ^\n") || !strncasecmp(text, "@echo", 5))
        return SHELL_CMD;
    if (strstr(text, " `\n") || path_has_suffix(path, ".ps1"))
        return SHELL_POWERSHELL;
    return path_has_extension(path, "bat|cmd") ? SHELL_CMD : SHELL_UNSTATED;
}

static bool is_sh(const Reader *r) {
    return r->shell <= SHELL_SH;
}

static size_t variable_name_length(const char *text) {
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_')
        length++;
    return length;
}

bool is_assignment(const char *word) {
    const char *end = word + variable_name_length(word);
    return end > word && end[*end == '+'] == '=';
}

// Windows' shells ignore a name's case.
static char *variable_key(const Reader *r, const char *name, size_t length) {
    char *key = string_prefix(name, length);
    for (char *letter = key; !is_sh(r) && *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    return key;
}

static void emit(Reader *r, const char *text, size_t length) {
    if (!r->word.line) {
        r->word.line = r->line;
        r->word_start = r->used;
    }
    length = (size_t)min_i64((int64_t)length, MIB - r->used);
    memcpy(r->buffer + r->used, text, length);
    r->used += (int64_t)length;
}

static const char *word_so_far(const Reader *r) {
    return r->word.line ? r->buffer + r->word_start : "";
}

static void end_word(Reader *r) {
    if (!r->word.line)
        return;
    emit(r, "", 1);
    r->word.text = r->buffer + r->word_start;
    if (!r->is_redirected)
        APPEND(r->command.items, r->command.count, r->word);
    r->word = (Argument){0};
    r->is_redirected = false;
}

// A value is unknown if it needs a shell, or if only some runs of the script would set it.
static void assign(Reader *r, const Argument *word, bool is_known) {
    size_t length = variable_name_length(word->text);
    AUTO_FREE char *key = variable_key(r, word->text, length);
    is_known =
        is_known && !word->unknown && word->text[length] == '=' && r->branches <= 0 && !r->is_conditional;
    json_object_set_new_nocheck(r->variables, key,
                                is_known ? json_string_nocheck(word->text + length + 1) : json_null());
}

// cmd's set takes the rest of the line. The words lie one after another, so their NULs become spaces.
static void take_set(Reader *r, Argument *words, int64_t count) {
    int first = words[0].text[0] == '/' && count > 1; // a prompt, or arithmetic
    for (int64_t i = first + 1; i < count; i++) {
        words[i].text[-1] = ' ';
        words[first].unknown = words[first].unknown ? words[first].unknown : words[i].unknown;
    }
    if (is_assignment(words[first].text))
        assign(r, &words[first], !first);
}

// Whether the command did nothing else.
static bool take_assignments(Reader *r) {
    Argument *words = r->command.items;
    int64_t count = r->command.count, first = 0;
    if (count > 1 && r->shell != SHELL_SH && !strcasecmp(words[0].text, "set")) {
        take_set(r, words + 1, count - 1);
        return true;
    }
    while (first < count &&
           name_position(words[first].text, "then|else|do|export|declare|local|readonly") >= 0)
        first++;
    for (int64_t i = first; i < count; i++)
        if (!is_assignment(words[i].text))
            return false;
    for (int64_t i = first; i < count; i++)
        assign(r, &words[i], true);
    return true;
}

static void end_command(Reader *r, bool next_is_conditional) {
    end_word(r);
    const char *first = r->command.count && is_sh(r) ? r->command.items[0].text : "";
    r->branches +=
        (name_position(first, "if|case|for|while|until") >= 0) - (name_position(first, "fi|esac|done") >= 0);
    if (take_assignments(r))
        free(r->command.items);
    else
        APPEND(r->commands.items, r->commands.count,
               (ArgumentList){pool_keep(r->pool, r->command.items), r->command.count});
    r->is_conditional = next_is_conditional || (r->is_conditional && !r->command.count);
    r->command = (ArgumentList){0};
}

static void emit_unresolved(Reader *r, size_t length) {
    r->word.unknown = r->word.unknown ? r->word.unknown : r->at;
    emit(r, r->at, length);
    for (; length > 0; length--)
        r->line += *r->at++ == '\n';
}

// Outside quotes, sh splits a value at its spaces. cmd's values lost their own quotes, so only flags are
// split.
static void emit_variable(Reader *r, const char *name, size_t name_length, size_t length) {
    AUTO_FREE char *key = variable_key(r, name, name_length);
    const char *value = json_get_string(r->variables, key);
    if (!value) {
        emit_unresolved(r, length);
        return;
    }
    bool splits = !r->quote && !is_assignment(word_so_far(r)) &&
                  (is_sh(r) || (r->shell == SHELL_CMD && value[0] == '-'));
    for (; *value && r->used < MIB; value++)
        if (splits && isspace((unsigned char)*value))
            end_word(r);
        else
            emit(r, value, 1);
    r->at += length;
}

// Of "$(...)" or "${...}".
static size_t bracketed_length(const char *at) {
    char open = at[1], close = open == '(' ? ')' : '}';
    size_t length = 2;
    for (int depth = 1; depth > 0 && at[length]; length++)
        depth += (at[length] == open) - (at[length] == close);
    return length;
}

// PowerShell's "$name = value" becomes the word name=value. Unless quoted or a number, the value is a
// command.
static bool read_powershell_assignment(Reader *r, size_t name_length) {
    const char *sign = r->at + 1 + name_length;
    sign += strspn(sign, " \t");
    if (r->shell != SHELL_POWERSHELL || r->command.count || r->word.line || *sign != '=')
        return false;
    emit(r, r->at + 1, name_length);
    emit(r, "=", 1);
    r->at = sign + 1 + strspn(sign + 1, " \t");
    if (!strspn(r->at, "\"'$0123456789"))
        emit_unresolved(r, strcspn(r->at, "\n"));
    return true;
}

static bool read_dollar(Reader *r) {
    char next = r->at[1];
    const char *name = r->at + 1 + (next == '{');
    size_t length = variable_name_length(name);
    if (!strncmp(r->at, "$@", 2) || !strncmp(r->at, "$*", 2))
        r->at += 2; // the script's own arguments, of which there are none
    else if (next == '{' && name[length] == '}')
        emit_variable(r, name, length, length + 3);
    else if (next == '{' || next == '(')
        emit_unresolved(r, bracketed_length(r->at));
    else if (is_sh(r) && next && strchr(r->quote ? "$?!#" : "$?!#'", next))
        emit_unresolved(r, next == '\'' ? 1 : 2);
    else if (length && !read_powershell_assignment(r, length))
        emit_variable(r, name, length, length + 1);
    else
        return length > 0;
    return true;
}

static bool read_percent(Reader *r) {
    const char *name = r->at + 1;
    size_t length = variable_name_length(name);
    if (*name == '%' || *name == '*') {
        if (*name == '%')
            emit(r, name, 1);
        r->at += 2;
    } else if (!strncmp(name, "~dp0", 4)) { // the script's folder
        emit(r, "./", 2);
        r->at += 5;
    } else if (length && name[length] == '%') {
        emit_variable(r, name, length, length + 2);
    } else if (*name == '~' || isdigit((unsigned char)*name) || (length && name[length] == ':')) {
        emit_unresolved(r, length + 1);
    } else {
        return false;
    }
    return true;
}

static bool read_expansion(Reader *r) {
    if (r->shell == SHELL_CMD)
        return *r->at == '%' && read_percent(r);
    if (*r->at == '`' && is_sh(r)) {
        size_t inside = strcspn(r->at + 1, "`");
        emit_unresolved(r, 1 + inside + (r->at[1 + inside] == '`'));
        return true;
    }
    return *r->at == '$' && read_dollar(r);
}

static bool is_escape(const Reader *r) {
    char letter = *r->at, next = r->at[1];
    if (r->shell == SHELL_POWERSHELL)
        return letter == '`';
    if (r->shell == SHELL_CMD) // \" is Python's own rule
        return (letter == '^' && !r->quote) || (letter == '\\' && next == '"');
    if (letter != '\\')
        return false;
    return r->quote ? next && strchr("\"$`\\\n", next) : r->shell == SHELL_SH || strchr("\"$' -\n", next);
}

static void read_escape(Reader *r) {
    char next = *++r->at;
    r->line += next == '\n';
    if (next == '\n' && r->shell == SHELL_POWERSHELL)
        end_word(r);
    if (next && next != '\n')
        emit(r, r->at, 1);
    r->at += next != '\0';
}

static bool read_quote(Reader *r) {
    char letter = *r->at;
    if (r->quote ? letter != r->quote : letter != '"' && (letter != '\'' || r->shell == SHELL_CMD))
        return false;
    if (!strncmp(r->at, "\"$@\"", 4) && !r->quote) {
        r->at += 4;
        return true;
    }
    // Inside quotes, Windows' shells take a doubled one for the character.
    bool is_doubled = r->quote && !is_sh(r) && r->at[1] == letter;
    emit(r, r->at, is_doubled);
    r->quote = (char)(r->quote && !is_doubled ? 0 : letter);
    r->at += 1 + is_doubled;
    return true;
}

static bool starts_comment(const Reader *r) {
    const char *at = r->at + (*r->at == '@');
    if (r->word.line || r->shell != SHELL_CMD)
        return !r->word.line && *r->at == '#';
    return !r->command.count &&
           (!strncmp(at, "::", 2) || (!strncasecmp(at, "rem", 3) && strchr(" \t\n", at[3])));
}

static void read_redirection(Reader *r) {
    // A stream's number is no word either.
    r->is_redirected = r->is_redirected || name_position(word_so_far(r), "0|1|2|*") >= 0;
    end_word(r);
    r->at += strspn(r->at, "<>&");
    r->is_redirected = true;
}

// What separates words or commands, outside quotes.
static bool read_separator(Reader *r) {
    char letter = *r->at;
    bool opens = letter == '(' && !r->word.line && !r->command.count,
         closes = letter == ')' && r->subshells > 0;
    if (starts_comment(r)) {
        r->at += strcspn(r->at, "\n");
    } else if (letter == '<' || letter == '>' || !strncmp(r->at, "&>", 2)) {
        read_redirection(r);
    } else if (letter == ' ' || letter == '\t') {
        end_word(r);
        r->at++;
    } else if (opens || closes || strchr(r->shell == SHELL_CMD ? "\n&|" : "\n&|;", letter)) {
        end_command(r, (letter == '&' || letter == '|') && r->at[1] == letter);
        r->subshells += opens - closes;
        r->line += *r->at++ == '\n';
    } else {
        return false;
    }
    return true;
}

static void read_next(Reader *r) {
    if (r->quote != '\'' && is_escape(r)) {
        read_escape(r);
    } else if (!read_quote(r) && (r->quote == '\'' || !read_expansion(r)) &&
               (r->quote || !read_separator(r))) {
        emit(r, r->at, 1);
        r->line += *r->at++ == '\n';
    }
}

bool shell_split(const char *path, const char *text, Pool *pool, CommandList *commands, Error *error) {
    Reader r = {shell_of(path, text),
                text,
                1,
                .variables = json_object(),
                .buffer = pool_keep(pool, NEW(char, MIB + 1)),
                .pool = pool};
    while (*r.at && r.used < MIB) {
        // cmd closes a quote at the end of its line.
        r.quote = (char)(r.shell == SHELL_CMD && *r.at == '\n' ? 0 : r.quote);
        read_next(&r);
    }
    int line = r.word.line ? r.word.line : r.line;
    end_command(&r, false);
    json_decref(r.variables);
    *commands = (CommandList){pool_keep(pool, r.commands.items), r.commands.count};
    if (r.used == MIB)
        return fail(error, "line %d: the command is past the limit of 1 MiB; check that it is the right file",
                    line);
    return !r.quote || fail(error, "line %d: a quote is left open; close it", line);
}
