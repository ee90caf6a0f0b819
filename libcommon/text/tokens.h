// Where a tokenizer puts its ids: the first `capacity` are kept, and all are counted.
#pragma once

#include <stdint.h>

enum { TOKEN_ID_LIMIT = 1 << 24 };

typedef struct {
    int32_t *ids;
    int64_t capacity, count;
} Tokens;

static inline void tokens_add(Tokens *tokens, int32_t id) {
    if (tokens->count < tokens->capacity)
        tokens->ids[tokens->count] = id;
    tokens->count++;
}
