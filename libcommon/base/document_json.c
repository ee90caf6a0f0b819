// JSON, through Jansson. It keeps neither a number's digits (1.10 may be a trigger word) nor the names of
// repeated keys, so two short passes over the text supply those.
#include "base/document_syntax.h"
#include "base/memory.h"

// Of the string, number or other character at `at`.
static size_t token_length(const char *at) {
    if (*at != '"')
        return strchr("-0123456789", *at) ? strspn(at, "0123456789+-.eE") : 1;
    size_t length = 1;
    while (at[length] && at[length] != '"')
        length += at[length] == '\\' && at[length + 1] ? 2 : 1;
    return length + (at[length] == '"');
}

// With each number in quotes, unless it is a whole one that Jansson can hold.
static char *quote_numbers(const char *text) {
    enum { MAX_WHOLE_DIGITS = 18 };
    char *quoted = NEW(char, 2 * (int64_t)strlen(text) + 3), *end = quoted;
    for (size_t length; *text; text += length) {
        length = token_length(text);
        bool is_quoted = *text != '"' && length > 1 &&
                         (1 + strspn(text + 1, "0123456789") < length || length > MAX_WHOLE_DIGITS);
        end = stpcpy(mempcpy(stpcpy(end, is_quoted ? "\"" : ""), text, length), is_quoted ? "\"" : "");
    }
    return quoted;
}

static void find_repeated_keys(const char *text, json_t *repeated) {
    json_auto_t *open = json_array(); // the keys so far of each object that is still open
    for (size_t length; *text; text += length) {
        length = token_length(text);
        size_t last = json_array_size(open) - 1;
        if (*text == '{')
            json_array_append_new(open, json_object());
        if (*text == '}')
            json_array_remove(open, last);
        if (*text != '"' || text[length + strspn(text + length, " \t\r\n")] != ':')
            continue;
        json_t *keys = json_array_get(open, last);
        AUTO_FREE char *key = string_prefix(text + 1, length - 2);
        json_object_set_nocheck(json_object_get(keys, key) ? repeated : keys, key, json_true());
    }
}

// The character at which the parser stopped; but a comma only if it trails the last item of a list or object.
static char culprit(const char *text, const char *stop) {
    const char *before = stop;
    while (before > text && strchr(" \t\n", before[-1]))
        before--;
    if (*stop == ',')
        return 0;
    return (char)(strchr("]}", *stop) && before > text && before[-1] == ',' ? ',' : *stop);
}

json_t *json_to_document(const char *text, json_t *repeated, json_error_t *fault, char *unexpected) {
    AUTO_FREE char *quoted = quote_numbers(text);
    int64_t bytes = (int64_t)strlen(quoted);
    json_t *root = json_parse_bounded(quoted, bytes, JSON_REJECT_DUPLICATES, JSON_ROOM_DOCUMENT, fault);
    if (!root && json_error_code(fault) == json_error_duplicate_key) {
        find_repeated_keys(quoted, repeated);
        root = json_parse_bounded(quoted, bytes, 0, JSON_ROOM_DOCUMENT, fault);
    }
    if (!root && json_error_code(fault) == json_error_invalid_syntax && fault->position > 0)
        *unexpected = culprit(quoted, quoted + fault->position - 1);
    return root;
}
