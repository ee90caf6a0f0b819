#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>

static void *required(void *memory) {
    if (!memory) {
        fputs("out of host memory; close other programs or lower --memory-budget\n", stderr);
        abort();
    }
    return memory;
}

void *memory_new(int64_t count, size_t item_bytes) {
    return required(calloc(count ? (size_t)count : 1, item_bytes));
}

void *memory_grow(void *items, int64_t count, size_t item_bytes) {
    // The capacity is the next power of two, so it need not be stored.
    if (items && (count & (count - 1)))
        return items;
    return required(reallocarray(items, count ? 2 * (size_t)count : 1, item_bytes));
}

char *string_format(const char *format, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return required(length < 0 ? NULL : text);
}
