// Rotary positions on several axes. Each axis has its own run of a head's features, whose pair i turns by
// position * theta^(-2i / the run's width).
#pragma once

#include "models/layout.h"

// Reads the axes' widths from `key` and the base from "rope_theta". The config has the defaults, and
// `head_size`.
bool rope_read_config(const JsonFile *file, const char *key, TransformerConfig *config, Error *error);

// The cosines and sines of whole positions from 0 up to a limit.
typedef struct {
    const TransformerConfig *config;
    float *rows; // [position, head_size], as if a token had that position on every axis
} RopeTable;

RopeTable rope_table(const TransformerConfig *config, int64_t positions); // the caller frees `rows`

// One token's row of graph_qk_rope's angles.
void rope_angles(const RopeTable *table, const int64_t position[MAX_ROPE_AXES], float *angles);

// For an Architecture whose one input, "positions", is the angles of the text and then of the image, for all
// samples alike. A patch is at (0, row, column, 0). Text token i is at (0, 0, 0, i), so with three axes all
// of the text is at the origin.
TokenLayout rope_list_layout(const TransformerConfig *config, PassShape shape);
void rope_fill_layout(const TransformerConfig *config, PassShape shape, const int64_t *text_lengths,
                      const TokenLayout *layout);
