// Bytes that someone else owns; they need not end in a NUL.
#pragma once

#include "base/memory.h"

#include <stdbool.h>
#include <string.h>

typedef struct {
    const char *data;
    int64_t bytes;
} Span;

static inline Span span_of(const char *text) {
    return (Span){text, (int64_t)strlen(text)};
}

static inline Span span_after(Span span, int64_t bytes) {
    return (Span){span.data + bytes, span.bytes - bytes};
}

static inline bool span_starts_with(Span span, Span prefix) {
    return span.bytes >= prefix.bytes && memcmp(span.data, prefix.data, (size_t)prefix.bytes) == 0;
}

static inline bool span_equals(Span span, const char *text) {
    return span.bytes == span_of(text).bytes && span_starts_with(span, span_of(text));
}

// As a string that the caller frees.
static inline char *span_copy(Span span) {
    return memcpy(NEW(char, span.bytes + 1), span.data, (size_t)span.bytes);
}
