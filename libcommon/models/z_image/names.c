// Z-Image's layers under the names of its single file, and what its adapters are called and cover.
#include "models/weight_naming.h"

// A row gives its role, or is_default, only where that is not zero.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

// The norms around the branches and the padding tokens have the same names in both layouts, and need no row.
// clang-format off
#define UNMODULATED_ROWS                                                          \
    {"attention.qkv", {"attention.to_q", "attention.to_k", "attention.to_v"}},    \
    {"attention.q_norm", {"attention.norm_q"}},                                   \
    {"attention.k_norm", {"attention.norm_k"}},                                   \
    {"attention.out", {"attention.to_out.0"}},                                    \
    {"feed_forward.w1", {"feed_forward.w1"}},                                     \
    {"feed_forward.w2", {"feed_forward.w2"}},                                     \
    {"feed_forward.w3", {"feed_forward.w3"}}
// clang-format on

static const LayerRow text_block[] = {UNMODULATED_ROWS, {0}};

static const LayerRow modulated_block[] = {
    UNMODULATED_ROWS, {"adaLN_modulation.0", {"adaLN_modulation.0"}, LAYER_OTHER_WIDTH}, {0}};

static const LayerRow outer_layers[] = {
    {"x_embedder", {"all_x_embedder.2-1"}},
    {"cap_embedder.1", {"cap_embedder.1"}, LAYER_TEXT_INPUT},
    {"t_embedder.mlp.0", {"t_embedder.mlp.0"}, LAYER_OTHER_WIDTH},
    {"t_embedder.mlp.2", {"t_embedder.mlp.2"}, LAYER_OTHER_WIDTH},
    {"final_layer.adaLN_modulation.1", {"all_final_layer.2-1.adaLN_modulation.1"}, LAYER_OTHER_WIDTH},
    {"final_layer.linear", {"all_final_layer.2-1.linear"}, LAYER_OUTPUT},
    {0}};

static const LayerSize sizes[] = {{"w1", 8. / 3, 1}, {"w3", 8. / 3, 1}, {"w2", 1, 8. / 3}, {0}};

static const PublishedSize published[] = {
    {"Z-Image", .width = 3840, .text_inputs = 2560, .outputs = 64, .blocks = {2, 2, 30}}, {0}};

#define ATTENTION "to_q,to_k,to_v,to_out.0"
#define BLOCK_LAYERS ATTENTION ",w1,w2,w3"

// ai-toolkit adapts every linear layer of the main blocks, and none of the refiners'.
static const TargetSet target_sets[] = {
    {"all", ATTENTION},
    {"all+ffs", BLOCK_LAYERS, true},
    {"ai-toolkit", "^layers.*.@(to_[qkv]|to_out.0|w[123]|adaLN_modulation.0)", true},
    {"all+ffs+embedder", BLOCK_LAYERS ",all_x_embedder.2-1", true},
    {0}};

const WeightNaming z_image_naming = {.groups = {{"noise_refiner.", "noise_refiner.", modulated_block},
                                                {"context_refiner.", "context_refiner.", text_block},
                                                {"layers.", "layers.", modulated_block},
                                                {.rows = outer_layers}},
                                     .sizes = sizes,
                                     .published = published,
                                     .target_sets = target_sets,
                                     .single_file_marker = "context_refiner.0.attention.qkv.weight",
                                     .single_file_unused = "norm_final.weight",
                                     .single_file_prefix = "",
                                     .single_file_keys = {"axes_dims"},
                                     .architecture_keyword = "zimage",
                                     .diffusers_loads_lokr = true,
                                     .lokr_keys_have_dots = true,
                                     .kohya_network_module = "networks.lora_zimage",
                                     .diffusers_loads_kohya = true,
                                     .diffusers_loads_outer = "cap_embedder.1,t_embedder.*"};
