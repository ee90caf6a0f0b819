#include "base/memory.h"

#include <stdio.h>

void *memory_required(void *memory) {
    if (!memory) {
        fputs("out of host memory; close other programs or lower the memory budget\n", stderr);
        abort();
    }
    return memory;
}

void *memory_new(int64_t count, size_t item_bytes) {
    return memory_required(calloc(count ? (size_t)count : 1, item_bytes));
}

void *memory_grow(void *items, int64_t count, size_t item_bytes) {
    // The capacity is the next power of two, so it need not be stored.
    if (items && (count & (count - 1)))
        return items;
    return memory_required(reallocarray(items, count ? 2 * (size_t)count : 1, item_bytes));
}

char *string_vformat(const char *format, va_list arguments) {
    char *text = NULL;
    return memory_required(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *string_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = string_vformat(format, arguments);
    va_end(arguments);
    return text;
}

char *string_copy(const char *text) {
    return memory_required(strdup(text));
}

char *string_prefix(const char *text, size_t length) {
    return memory_required(strndup(text, length));
}

void string_append(char **text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *tail = string_vformat(format, arguments);
    va_end(arguments);
    char *joined = string_format("%s%s", *text ? *text : "", tail);
    free(*text);
    *text = joined;
}
