// CLIP's text encoder, as a graph for one text.
#pragma once

#include "models/family.h"

typedef struct {
    int64_t vocabulary, positions, width, layers, heads, hidden_width, projected_width;
    bool has_projection; // without, the projected width is the width
    Activation activation;
    int64_t end_id;
    double epsilon;
} ClipConfig;

// Absent keys take transformers' defaults.
bool clip_config_read(const JsonFile *file, ClipConfig *config, Error *error);

// `tokens` is at most `positions`.
// in:  "ids" (int32 [tokens, 1], each below `vocabulary`), "end" (int32 [1, 1]: clip_end_position).
// out: "pooled" [1, width], the final state at the end-of-text token; with OUTPUT_PROJECTED among `outputs`,
// [1,
//      projected_width]. With OUTPUT_PENULTIMATE_STATES, also "states" (fp32 [tokens, width]).
void clip_build(Graph *g, const ClipConfig *config, int64_t tokens, unsigned outputs);

// The position that transformers pools at.
int32_t clip_end_position(const ClipConfig *config, const int32_t *ids, int64_t tokens);
