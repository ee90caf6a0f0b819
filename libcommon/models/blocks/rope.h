// Rotary positions on several axes. Each axis has its own run of a head's features, whose pair i turns by
// position * theta^(-2i / the run's width).
#pragma once

#include "models/layout.h"

// Reads the axes' widths from `key` and the base from "rope_theta". The config has the defaults, and
// `head_size`.
bool rope_read_config(const JsonFile *file, const char *key, TransformerConfig *config, Error *error);

// Tokens in rows: the one at (row, column) has the position origin + row * down + column * across.
typedef struct {
    int64_t rows, cols;
    double origin[MAX_ROPE_AXES], down[MAX_ROPE_AXES], across[MAX_ROPE_AXES];
} RopeGrid;

// A picture's patches, at (0, row, column, 0).
RopeGrid rope_picture(int64_t width_px, int64_t height_px);

// Writes each token's row of graph_qk_rope's angles, `batch` rows after the one before, and returns the place
// of the next token's.
float *rope_fill(const TransformerConfig *config, RopeGrid grid, int64_t batch, float *angles);

// For an Architecture whose input "positions" is the angles of the text, the image and its references, for
// all samples alike. A patch is at (0, row, column, 0), and one of reference k at (k + 1) *
// `reference_spacing` on the first axis. Text token i is at (0, 0, 0, i), so with three axes all of the text
// is at the origin. With padding there is also "key_counts", [batch, 1].
TokenLayout rope_list_layout(const TransformerConfig *config, PassShape shape);
void rope_fill_layout(const TransformerConfig *config, PassShape shape, const int64_t *text_lengths,
                      double reference_spacing, const TokenLayout *layout);
