// Krea 2's layers under the names of its single file, and what its adapters are called and cover.
#include "models/weight_naming.h"

// A row gives its role, or is_default, only where that is not zero.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

// clang-format off
#define BLOCK_ROWS(role)                                          \
    {"attn.wq", {"attn.to_q"}, role},                             \
    {"attn.wk", {"attn.to_k"}, role},                             \
    {"attn.wv", {"attn.to_v"}, role},                             \
    {"attn.gate", {"attn.to_gate"}, role},                        \
    {"attn.wo", {"attn.to_out.0"}, role},                         \
    {"mlp.gate", {"ff.gate"}, role},                              \
    {"mlp.up", {"ff.up"}, role},                                  \
    {"mlp.down", {"ff.down"}, role},                              \
    {"attn.qknorm.qnorm", {"attn.norm_q"}, LAYER_NORM_SCALE},     \
    {"attn.qknorm.knorm", {"attn.norm_k"}, LAYER_NORM_SCALE},     \
    {"prenorm", {"norm1"}, LAYER_NORM_SCALE},                     \
    {"postnorm", {"norm2"}, LAYER_NORM_SCALE}
// clang-format on

static const LayerRow block[] = {
    BLOCK_ROWS(LAYER_PLAIN), {"mod.lin", {"scale_shift_table"}, LAYER_FLAT_TABLE}, {0}};

static const LayerRow text_block[] = {BLOCK_ROWS(LAYER_OTHER_WIDTH), {0}};

static const LayerRow outer_layers[] = {{"first", {"img_in"}},
                                        {"tmlp.0", {"time_embed.linear_1"}},
                                        {"tmlp.2", {"time_embed.linear_2"}},
                                        {"tproj.1", {"time_mod_proj"}, LAYER_MODULATION},
                                        {"txtfusion.projector", {"text_fusion.projector"}, LAYER_OTHER_WIDTH},
                                        {"txtmlp.0", {"txt_in.norm"}, LAYER_NORM_SCALE},
                                        {"txtmlp.1", {"txt_in.linear_1"}, LAYER_TEXT_INPUT},
                                        {"txtmlp.3", {"txt_in.linear_2"}},
                                        {"last.modulation.lin", {"final_layer.scale_shift_table"}},
                                        {"last.norm", {"final_layer.norm"}, LAYER_NORM_SCALE},
                                        {"last.linear", {"final_layer.linear"}, LAYER_OUTPUT},
                                        {0}};

static const LayerSize sizes[] = {{"to_k", 0.25, 1},    {"to_v", 0.25, 1},      {"ff.gate", 8. / 3, 1},
                                  {"ff.up", 8. / 3, 1}, {"ff.down", 1, 8. / 3}, {0}};

static const PublishedSize published[] = {
    {"Krea 2", .width = 6144, .text_inputs = 2560, .outputs = 64, .blocks = {28, 2, 2}}, {0}};

#define ATTENTION "to_q,to_k,to_v,to_gate,to_out.0"
#define BLOCK_LAYERS ATTENTION ",ff.gate,ff.up,ff.down"

static const TargetSet target_sets[] = {{"all", ATTENTION},
                                        {"all+ffs", BLOCK_LAYERS, true},
                                        {"ai-toolkit", BLOCK_LAYERS},
                                        {"all+ffs+embedder", BLOCK_LAYERS ",img_in", true},
                                        {0}};

const WeightNaming krea2_naming = {
    .groups = {{"blocks.", "transformer_blocks.", block},
               {"txtfusion.layerwise_blocks.", "text_fusion.layerwise_blocks.", text_block},
               {"txtfusion.refiner_blocks.", "text_fusion.refiner_blocks.", text_block},
               {.rows = outer_layers}},
    .sizes = sizes,
    .published = published,
    .target_sets = target_sets,
    .single_file_marker = "txtfusion.projector.weight",
    .single_file_prefix = "",
    .single_file_keys = {"axes_dims_rope"},
    .architecture_keyword = "krea2",
    .kohya_network_module = "networks.lora_krea2"};
