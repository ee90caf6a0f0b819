// Qwen-Image 2.1's layers, and what its adapters are called and cover. A single file has diffusers' names,
// but fuses the MLP's first two layers.
#include "models/weight_naming.h"

// A row gives its role, or is_default, only where that is not zero.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

#define SAME(name) \
    name, {        \
        name       \
    }

static const LayerRow block[] = {{SAME("attn.to_q")},
                                 {SAME("attn.to_k")},
                                 {SAME("attn.to_v")},
                                 {SAME("attn.to_out.0")},
                                 {"img_mlp.gate_up", {"img_mlp.gate_layer", "img_mlp.proj"}},
                                 {SAME("img_mlp.out")},
                                 {0}};

static const LayerRow outer_layers[] = {{SAME("img_in")},
                                        {SAME("txt_in.in_layer"), LAYER_TEXT_INPUT},
                                        {SAME("txt_in.out_layer")},
                                        {SAME("time_text_embed.timestep_embedder.linear_1")},
                                        {SAME("time_text_embed.timestep_embedder.linear_2")},
                                        {SAME("modulation.1"), LAYER_MODULATION},
                                        {SAME("norm_out.linear"), LAYER_MODULATION},
                                        {SAME("proj_out"), LAYER_OUTPUT},
                                        {0}};

static const LayerSize sizes[] = {{"gate_layer", 3, 1}, {"img_mlp.proj", 3, 1}, {"img_mlp.out", 1, 3}, {0}};

static const PublishedSize published[] = {
    {"Qwen-Image 2.1", .width = 4096, .text_inputs = 4096, .outputs = 64, .blocks = {32}}, {0}};

#define ATTENTION "to_q,to_k,to_v,to_out.0"
#define BLOCK_LAYERS ATTENTION ",img_mlp.gate_layer,img_mlp.proj,img_mlp.out"

static const TargetSet target_sets[] = {{"all", ATTENTION},
                                        {"all+ffs", BLOCK_LAYERS, true},
                                        {"ai-toolkit", BLOCK_LAYERS},
                                        {"all+ffs+embedder", BLOCK_LAYERS ",img_in", true},
                                        {0}};

const WeightNaming qwen_image21_naming = {
    .groups = {{"transformer_blocks.", "transformer_blocks.", block}, {.rows = outer_layers}},
    .sizes = sizes,
    .published = published,
    .target_sets = target_sets,
    .single_file_marker = "transformer_blocks.0.img_mlp.gate_up.weight",
    .single_file_prefix = "",
    .single_file_keys = {"axes_dims_rope"},
    .architecture_keyword = "qwenimage21",
    .kohya_network_module = "networks.lora"};
