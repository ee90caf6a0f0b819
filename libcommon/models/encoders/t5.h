// The encoder of T5 v1.1, as a graph for one text. No mask is applied: padding takes part.
#pragma once

#include "base/json.h"
#include "engine/graph/graph.h"

typedef struct {
    int64_t vocabulary, width, layers;
    int64_t heads, head_size; // their product need not be the width
    int64_t hidden_width;
    int64_t buckets, max_distance; // of the relative position bias
    double epsilon;
} T5Config;

// Absent keys take transformers' defaults.
bool t5_config_read(const JsonFile *file, T5Config *config, Error *error);

// in:  "ids" (int32 [tokens, 1], each below `vocabulary`), "buckets" (int32 [2 * tokens - 1, 1]).
// out: "states" [tokens, width].
void t5_build(Graph *g, const T5Config *config, int64_t tokens);

// Fills the input "buckets": the bias table's row for each key - query, from 1 - tokens to tokens - 1.
void t5_fill_buckets(const T5Config *config, int64_t tokens, int32_t *buckets);
