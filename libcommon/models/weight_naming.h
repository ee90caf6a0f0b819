// How a family names its transformer's weights outside diffusers: in its makers' single file ("original"
// names), and in adapter files. Each family gives one WeightNaming, as data, in its folder's names.c.
//
// A layer of the single file may be several of diffusers' layers, with their rows concatenated: a fused
// layer.
#pragma once

#include "base/pool.h"
#include "safetensors/safetensors.h"

enum { MAX_FUSED_PARTS = 4, MAX_LAYER_GROUPS = 6, MAX_KEYWORDS = 4, LAYER_NAME_BYTES = 96 };

typedef enum {
    LAYER_PLAIN,
    // A modulation without a gate has (shift, scale) under its original name, and (scale, shift) under
    // diffusers'.
    LAYER_MODULATION,
    LAYER_OTHER_WIDTH, // in a part that is not as wide as the model, so its size tells nothing
    LAYER_NORM_SCALE,  // a norm whose weight is called "scale" in the single file
    LAYER_FLAT_TABLE,  // a block's table of modulation vectors, which are one vector in the single file
    LAYER_TEXT_INPUT,
    // A linear layer here, but a 2 x 2 convolution to other programs. So it is adapted only if it is named in
    // full, and never by a pattern.
    LAYER_PATCH_CONVOLUTION,
    LAYER_OUTPUT, // the final projection
} LayerRole;

typedef struct {
    const char *original, *parts[MAX_FUSED_PARTS]; // the parts have diffusers' names
    LayerRole role;
} LayerRow;

// The layers of one kind of block, or those outside the blocks.
typedef struct {
    const char *original, *diffusers; // what precedes the block's number; NULL outside the blocks
    // Other names of a layer, such as XLabs', follow the single file's: they are read, and never written.
    const LayerRow *rows;
} LayerGroup;

// A block's layer whose name has this ending, measured in multiples of the model's width.
typedef struct {
    const char *ending;
    double outputs, inputs;
} LayerSize;

// A model that the family's makers published.
typedef struct {
    const char *title;
    int64_t width, text_inputs, outputs;
    int blocks[MAX_LAYER_GROUPS]; // by group
} PublishedSize;

// A value of --lora-target that stands for a list of layers.
typedef struct {
    const char *name, *layers;
    bool is_default; // --init-lora takes the first such set that covers its file
} TargetSet;

// Every table ends with a zeroed row.
typedef struct {
    LayerGroup groups[MAX_LAYER_GROUPS + 1];
    const LayerSize *sizes; // of the layers that are not square
    const PublishedSize *published;
    const TargetSet *target_sets;

    const char *single_file_marker; // a tensor by which its single file is recognised
    const char *single_file_unused; // starts the tensors that such a file has and the model lacks; or NULL
    const char *single_file_prefix; // written before every tensor's name
    // Keys of the config that shapes do not show. A single file that dit writes keeps them in its metadata.
    const char *single_file_keys[MAX_KEYWORDS + 1];

    // In its adapters' modelspec.architecture, once that is in lower case and has only letters and digits.
    const char *architecture_keyword;
    // If set: the last block lacks one layer and has the other, by which a whole adapter is recognised.
    const char *last_block_lacks, *last_block_has;
    const char *kohya_network_module;
    bool diffusers_loads_kohya; // whether it loads the blocks' layers from an adapter in kohya's layout
    // Lists as for --lora-target, or NULL: the layers outside the blocks that it loads from there too, and
    // those that ComfyUI does not load from diffusers' layout.
    const char *diffusers_loads_outer, *comfy_skips;
    // ComfyUI lacks diffusers' names for it, so in diffusers' layout the blocks' layers, none of them fused,
    // have their original names, which both programs take.
    bool adapters_have_original_names;
    bool diffusers_loads_lokr;
    bool lokr_keys_have_dots;     // diffusers or ComfyUI takes no LoKr for it under LyCORIS's keys
    const char *reference_layers; // a list, of those that only a pass with references has; or NULL
} WeightNaming;

// A row of a naming, for one block.
typedef struct {
    char original[LAYER_NAME_BYTES];               // "double_blocks.0.img_attn.qkv"
    char parts[MAX_FUSED_PARTS][LAYER_NAME_BYTES]; // "transformer_blocks.0.attn.to_q", ...
    LayerSize sizes[MAX_FUSED_PARTS];
    int part_count;
    int part; // the one that was looked up by diffusers' name
    LayerRole role;
    bool is_in_block;
    int group, block;
} LayerNames;

typedef enum { BY_DIFFUSERS_NAME, BY_ORIGINAL_NAME } NameStyle;

// An underscore of `name` may stand for a dot, as in kohya's keys.
bool layer_find(const WeightNaming *naming, NameStyle style, const char *name, LayerNames *layer);

// The next three look through every family. `module` is a layer's name in diffusers.
LayerRole layer_role(const char *module);
const char *layer_block_number(const char *module); // points into `module`; NULL outside the blocks
// With this many blocks of each kind. The names are the pool's items.
Pool layer_list_modules(int blocks);

// For a fused layer, whose inputs are as many as the model is wide. `part` may be the count of its parts.
int64_t fused_first_row(const LayerNames *layer, int part, int64_t inputs);
int64_t fused_rows(const LayerNames *layer, int part, int64_t inputs);

static inline bool layer_swaps_halves(const LayerNames *layer, int64_t outputs, int64_t inputs) {
    return layer->role == LAYER_MODULATION && outputs == 2 * inputs;
}

// `tensor` has a row for each output of the original layer: its weight or bias, or an adapter's B. Gives the
// rows of one part, in diffusers' order. A fused layer's size has been checked.
TensorInfo layer_part_view(const LayerNames *layer, int part, int64_t inputs, const TensorInfo *tensor);
