// FLUX.1's layers under Black Forest Labs' names, and what its adapters are called and cover.
#include "models/blocks/mmdit_names.h"
#include "models/weight_naming.h"

// A row gives its role, or is_default, only where that is not zero.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

static const LayerRow double_block[] = {{"img_mod.lin", {"norm1.linear"}, LAYER_MODULATION},
                                        {"img_attn.qkv", {IMAGE_QKV}},
                                        {"img_attn.norm.query_norm", {"attn.norm_q"}, LAYER_NORM_SCALE},
                                        {"img_attn.norm.key_norm", {"attn.norm_k"}, LAYER_NORM_SCALE},
                                        {"img_attn.proj", {"attn.to_out.0"}},
                                        {"img_mlp.0", {"ff.net.0.proj"}},
                                        {"img_mlp.2", {"ff.net.2"}},
                                        {"txt_mod.lin", {"norm1_context.linear"}, LAYER_MODULATION},
                                        {"txt_attn.qkv", {TEXT_QKV}},
                                        {"txt_attn.norm.query_norm", {"attn.norm_added_q"}, LAYER_NORM_SCALE},
                                        {"txt_attn.norm.key_norm", {"attn.norm_added_k"}, LAYER_NORM_SCALE},
                                        {"txt_attn.proj", {"attn.to_add_out"}},
                                        {"txt_mlp.0", {"ff_context.net.0.proj"}},
                                        {"txt_mlp.2", {"ff_context.net.2"}},
                                        // XLabs' adapters
                                        {"processor.qkv_lora1", {IMAGE_QKV}},
                                        {"processor.proj_lora1", {"attn.to_out.0"}},
                                        {"processor.qkv_lora2", {TEXT_QKV}},
                                        {"processor.proj_lora2", {"attn.to_add_out"}},
                                        {0}};

static const LayerRow single_block[] = {{"modulation.lin", {"norm.linear"}, LAYER_MODULATION},
                                        {"linear1", {IMAGE_QKV, "proj_mlp"}},
                                        {"norm.query_norm", {"attn.norm_q"}, LAYER_NORM_SCALE},
                                        {"norm.key_norm", {"attn.norm_k"}, LAYER_NORM_SCALE},
                                        {"linear2", {"proj_out"}},
                                        // Adapters on q, k and v alone, XLabs' among them
                                        {"linear1_qkv", {IMAGE_QKV}},
                                        {"processor.qkv_lora", {IMAGE_QKV}},
                                        {"processor.proj_lora", {"proj_out"}},
                                        {0}};

static const LayerRow outer_layers[] = {
    {"img_in", {"x_embedder"}},
    {"txt_in", {"context_embedder"}, LAYER_TEXT_INPUT},
    {"time_in.in_layer", {EMBEDDER("timestep", "1")}},
    {"time_in.out_layer", {EMBEDDER("timestep", "2")}},
    {"guidance_in.in_layer", {EMBEDDER("guidance", "1")}},
    {"guidance_in.out_layer", {EMBEDDER("guidance", "2")}},
    {"vector_in.in_layer", {EMBEDDER("text", "1")}},
    {"vector_in.out_layer", {EMBEDDER("text", "2")}},
    {"final_layer.adaLN_modulation.1", {"norm_out.linear"}, LAYER_MODULATION},
    {"final_layer.linear", {"proj_out"}, LAYER_OUTPUT},
    {0}};

static const LayerSize sizes[] = {
    {"net.0.proj", 4, 1}, {"net.2", 1, 4}, {"proj_mlp", 4, 1}, {"proj_out", 1, 5}, {0}};

static const PublishedSize published[] = {
    {"FLUX.1", .width = 3072, .text_inputs = 4096, .outputs = 64, .blocks = {19, 38}}, {0}};

// A bare proj_out would match the final layer too.
#define BLOCK_LAYERS DOUBLE_BLOCK_LAYERS ",proj_mlp,single_transformer_blocks.*.proj_out"

// The sets have SimpleTuner's names and meanings.
static const TargetSet target_sets[] = {
    DOUBLE_BLOCK_TARGET_SETS,
    {"all+ffs", BLOCK_LAYERS, true},
    {"ai-toolkit", BLOCK_LAYERS ",norm.linear," DOUBLE_BLOCK_MODULATIONS, true},
    {"all+ffs+embedder", BLOCK_LAYERS ",x_embedder", true},
    {"tiny", "single_transformer_blocks.7.proj_out,single_transformer_blocks.20.proj_out"},
    {"nano", "single_transformer_blocks.7.proj_out"},
    {0}};

const WeightNaming flux1_naming = {.groups = {{"double_blocks.", "transformer_blocks.", double_block},
                                              {"single_blocks.", "single_transformer_blocks.", single_block},
                                              {.rows = outer_layers}},
                                   .sizes = sizes,
                                   .published = published,
                                   .target_sets = target_sets,
                                   .single_file_marker = "vector_in.in_layer.weight",
                                   .single_file_prefix = "",
                                   .single_file_keys = {"axes_dims_rope"},
                                   .architecture_keyword = "flux1",
                                   .kohya_network_module = "networks.lora_flux",
                                   .diffusers_loads_kohya = true};
