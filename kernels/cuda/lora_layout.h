// Which of a LoRA's thin ops have a kernel, and how it divides its work. Like workspace.h, this depends on
// shapes alone.
//
// A block reads one tile of x or dy. Its sums over that tile's rows or columns are one part of the result,
// which it leaves in the workspace in fp32.
#pragma once

#include "kernels/device.h"

// The kernels multiply by a slice of one segment's ranks at a time.
enum { SLICE_RANKS = 16, MOST_UP_SLICES = 2, MOST_DROPOUT_SLICES = 4 };
enum { UP_TILE_COLS = 512, DOWN_TILE_ROWS = 128, DOWN_STEP_COLS = 64, DOWN_BACKWARD_TILE_COLS = 256 };

// The kernels also need addresses that are aligned to 16 bytes.
bool lora_has_kernel(const OpCall *call);

typedef struct {
    int64_t tile_rows, tile_cols;
    int64_t tiles_down, tiles_across; // each segment of dy starts a new tile
    int64_t launches;                 // of the dropout kernels, one for each MOST_DROPOUT_SLICES
    int64_t workspace_bytes;
    int64_t extra_bytes; // the traffic beyond that of reading and writing each operand once
} LoraLayout;

LoraLayout lora_layout(const OpCall *call);
