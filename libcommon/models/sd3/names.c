// SD3's layers under Stability's names, and what its adapters are called and cover.
#include "models/blocks/mmdit_names.h"
#include "models/weight_naming.h"

// A row gives its role, or is_default, only where that is not zero.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

static const LayerRow joint_block[] = {
    {"x_block.adaLN_modulation.1", {"norm1.linear"}, LAYER_MODULATION},
    {"x_block.attn.qkv", {IMAGE_QKV}},
    {"x_block.attn.ln_q", {"attn.norm_q"}},
    {"x_block.attn.ln_k", {"attn.norm_k"}},
    {"x_block.attn.proj", {"attn.to_out.0"}},
    {"x_block.attn2.qkv", {"attn2.to_q", "attn2.to_k", "attn2.to_v"}},
    {"x_block.attn2.ln_q", {"attn2.norm_q"}},
    {"x_block.attn2.ln_k", {"attn2.norm_k"}},
    {"x_block.attn2.proj", {"attn2.to_out.0"}},
    {"x_block.mlp.fc1", {"ff.net.0.proj"}},
    {"x_block.mlp.fc2", {"ff.net.2"}},
    {"context_block.adaLN_modulation.1", {"norm1_context.linear"}, LAYER_MODULATION},
    {"context_block.attn.qkv", {TEXT_QKV}},
    {"context_block.attn.ln_q", {"attn.norm_added_q"}},
    {"context_block.attn.ln_k", {"attn.norm_added_k"}},
    {"context_block.attn.proj", {"attn.to_add_out"}},
    {"context_block.mlp.fc1", {"ff_context.net.0.proj"}},
    {"context_block.mlp.fc2", {"ff_context.net.2"}},
    {0}};

static const LayerRow outer_layers[] = {
    {"pos_embed", {"pos_embed.pos_embed"}},
    {"x_embedder.proj", {"pos_embed.proj"}, LAYER_PATCH_CONVOLUTION},
    {"context_embedder", {"context_embedder"}, LAYER_TEXT_INPUT},
    {"t_embedder.mlp.0", {EMBEDDER("timestep", "1")}},
    {"t_embedder.mlp.2", {EMBEDDER("timestep", "2")}},
    {"y_embedder.mlp.0", {EMBEDDER("text", "1")}},
    {"y_embedder.mlp.2", {EMBEDDER("text", "2")}},
    {"final_layer.adaLN_modulation.1", {"norm_out.linear"}, LAYER_MODULATION},
    {"final_layer.linear", {"proj_out"}, LAYER_OUTPUT},
    {0}};

static const LayerSize sizes[] = {{"net.0.proj", 4, 1}, {"net.2", 1, 4}, {0}};

static const PublishedSize published[] = {
    {"SD3 or SD3.5 Medium", .width = 1536, .text_inputs = 4096, .outputs = 64, .blocks = {24}},
    {"SD3.5 Large", .width = 2432, .text_inputs = 4096, .outputs = 64, .blocks = {38}},
    {0}};

// The embedder is a convolution here, which no set includes.
static const TargetSet target_sets[] = {
    DOUBLE_BLOCK_TARGET_SETS,
    {"all+ffs", DOUBLE_BLOCK_LAYERS, true},
    {"ai-toolkit", DOUBLE_BLOCK_LAYERS "," DOUBLE_BLOCK_MODULATIONS, true},
    {"all+ffs+embedder", DOUBLE_BLOCK_LAYERS},
    {0}};

const WeightNaming sd3_naming = {
    .groups = {{"joint_blocks.", "transformer_blocks.", joint_block}, {.rows = outer_layers}},
    .sizes = sizes,
    .published = published,
    .target_sets = target_sets,
    .single_file_marker = "x_embedder.proj.weight",
    .single_file_prefix = "model.diffusion_model.",
    .architecture_keyword = "stablediffusion3",
    .last_block_lacks = ".to_add_out",
    .last_block_has = ".add_k_proj",
    .kohya_network_module = "networks.lora_sd3"};
