// Encoded texts on the host: the named tensors that the model's config lists. Nothing here or above knows
// what they mean. Each is read from the cache, and written to a graph, under its name.
#pragma once

#include "cache-format/cache.h"
#include "engine/runtime.h"
#include "models/transformer.h"

// The tensors of one kind, for up to the number of samples that it was created with. A batch of n samples is
// laid out as [token, n, width], and a TEXT_VECTOR has one token.
typedef struct {
    int count;
    CacheTensor tensors[MAX_TEXT_TENSORS]; // with one sample's shapes
} TextBatch;

// `tokens` is the length of a TEXT_SEQUENCE.
TextBatch text_batch_create(const TransformerConfig *config, TextKind kind, int64_t tokens, DType type,
                            int64_t samples);
void text_batch_release(TextBatch *batch); // accepts a zeroed one

// The elements of one sample.
int64_t text_elements(const TransformerConfig *config, TextKind kind, int64_t tokens);

// Fills a batch of one sample, whose sequences have the caption's length.
bool text_batch_read(const TextBatch *text, Cache *cache, const char *caption, Error *error);

// The memory of sample `index` as a batch of one, where samples lie one after another, as vectors always do.
TextBatch text_batch_view(const TextBatch *batch, int64_t index);

// The same memory, for sequences of `tokens` tokens: at most as many as it was created with.
TextBatch text_batch_head(const TextBatch *batch, int64_t tokens);

// Copies a batch of one sample into a batch of `samples`, and zeroes that sample's later tokens.
void text_batch_set(const TextBatch *batch, int64_t samples, int64_t index, const TextBatch *text);

bool text_batch_write(const TextBatch *batch, Runtime *runtime, const Graph *g, Error *error);
