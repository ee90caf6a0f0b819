// How many rows each encoded text has. For most families that is one number. Where each text has its own, it
// is read from the cache, since it decides the shape of the text's pass.
#pragma once

#include "cache-format/cache.h"
#include "models/transformer.h"

typedef struct {
    int64_t most;       // the rows of a text that is not encoded, or of every text
    Cache *cache;       // NULL unless each of its texts has its own length
    const char *tensor; // the sequence whose rows are counted
} TextLengths;

// `cache` may be NULL, or not encoded for this model yet. The most is then `max_sequence_length`, or if that
// is 0 the variant's, up to 1024.
TextLengths text_lengths_of(Cache *cache, const TransformerConfig *config, int64_t max_sequence_length);

// Sets lengths[i] for each text. A NULL text stands for any. It reads only the records' headers.
bool text_lengths_read(const TextLengths *source, const char *const *texts, int64_t count, int64_t *lengths,
                       Error *error);
