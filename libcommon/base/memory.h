// Allocation for bookkeeping and for buffers whose size was planned or checked against a limit. These calls
// abort when the system refuses, so a size read from a file is checked first. Release with free().
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define KIB ((int64_t)1 << 10)
#define MIB ((int64_t)1 << 20)
#define GIB ((int64_t)1 << 30)
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

// Passes on what a library allocated, unless that is NULL.
void *memory_required(void *memory) __attribute__((returns_nonnull));

// Zeroed, and never NULL, even for a count of 0.
void *memory_new(int64_t count, size_t item_bytes) __attribute__((malloc, returns_nonnull));
#define NEW(type, count) ((type *)memory_new(count, sizeof(type)))

// Frees each pointer of a declaration when its block is left, as Jansson's json_auto_t does for JSON values.
// Each needs an initial value, and no goto may jump past it.
//
//     AUTO_FREE char *path = path_join(folder, name);
#define AUTO_FREE __attribute__((cleanup(memory_free_at)))
static inline void memory_free_at(void *pointer) {
    free(*(void **)pointer);
}

// Makes room for item number `count` in an array that has only ever grown through this call.
void *memory_grow(void *items, int64_t count, size_t item_bytes) __attribute__((returns_nonnull));
#define APPEND(items, count, ...)                                                             \
    do {                                                                                      \
        (items) = (__typeof__(items))memory_grow(items, count, sizeof(__typeof__(*(items)))); \
        (items)[count] = (__VA_ARGS__);                                                       \
        (count)++;                                                                            \
    } while (0)

char *string_format(const char *format, ...) __attribute__((format(printf, 1, 2), malloc, returns_nonnull));
char *string_vformat(const char *format, va_list arguments)
    __attribute__((format(printf, 1, 0), malloc, returns_nonnull));
char *string_copy(const char *text) __attribute__((malloc, returns_nonnull));
// The first `length` bytes, or all if it is shorter.
char *string_prefix(const char *text, size_t length);
// Adds to the end of a string that the caller owns, or to NULL.
void string_append(char **text, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Adds an item to such a string, after `separator` unless it is the first.
static inline void string_join(char **list, const char *separator, const char *item) {
    string_append(list, "%s%s", *list ? separator : "", item);
}

static inline bool string_starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

static inline int64_t min_i64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max_i64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t divide_up(int64_t value, int64_t divisor) {
    return (value + divisor - 1) / divisor;
}

// For a count that is not negative, and may be past 64 bits.
static inline int64_t saturated_i64(double count) {
    return count < 0x1p63 ? (int64_t)count : INT64_MAX;
}

static inline int64_t round_up(int64_t value, int64_t multiple) {
    return divide_up(value, multiple) * multiple;
}

// The size of each of the fewest equal parts of at most `limit`, rounded up to `multiple`.
static inline int64_t even_part(int64_t total, int64_t limit, int64_t multiple) {
    return round_up(divide_up(total, max_i64(1, divide_up(total, limit))), multiple);
}
