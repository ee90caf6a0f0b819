// The transformers' layers under their publishers' names, and under diffusers'. One of the publishers' layers
// may be several of diffusers', as runs of its rows.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum { PUBLISHER_ANY, PUBLISHER_BFL, PUBLISHER_STABILITY } Publisher;

#define SD3_PATCH_LAYER "pos_embed.proj"

enum { MAX_FUSED_PARTS = 4, LAYER_NAME_BYTES = 96 };

typedef struct {
    Publisher publisher;
    char original[LAYER_NAME_BYTES];               // "double_blocks.0.img_attn.qkv"
    char parts[MAX_FUSED_PARTS][LAYER_NAME_BYTES]; // "transformer_blocks.0.attn.to_q", ...
    int part_count;
    bool is_in_block;
    int block; // its number, or 0 outside the blocks
    bool is_modulation;
    bool has_scale; // a norm, whose weight the publisher calls "scale"
} LayerNames;

// In both, an underscore of `name` may stand for a dot, as in kohya's keys. XLabs' names count as original.
bool layer_by_original_name(Publisher publisher, const char *name, LayerNames *layer);
// `*part` gets the name's position among the layer's parts.
bool layer_by_diffusers_name(Publisher publisher, const char *name, LayerNames *layer, int *part);

// diffusers' names of every family's layers, with this many blocks of each kind. The caller frees each, and
// the array.
char **layer_diffusers_names(int blocks, int *count);

// For a layer of several parts, whose input has the model's width. `part` may be their count.
int64_t fused_first_row(int part, int64_t width);
int64_t fused_rows(int part, int64_t width);

// A modulation with no gate has (shift, scale) in the publishers' files, and (scale, shift) in diffusers'.
static inline bool layer_swaps_halves(const LayerNames *layer, int64_t outputs, int64_t inputs) {
    return layer->is_modulation && outputs == 2 * inputs;
}
