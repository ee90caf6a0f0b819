// FLUX.2 klein's layers under Black Forest Labs' names, and what its adapters are called and cover.
#include "models/blocks/mmdit_names.h"
#include "models/weight_naming.h"

// A row gives its role, or is_default, only where that is not zero.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

static const LayerRow double_block[] = {{"img_attn.qkv", {IMAGE_QKV}},
                                        {"img_attn.norm.query_norm", {"attn.norm_q"}, LAYER_NORM_SCALE},
                                        {"img_attn.norm.key_norm", {"attn.norm_k"}, LAYER_NORM_SCALE},
                                        {"img_attn.proj", {"attn.to_out.0"}},
                                        {"img_mlp.0", {"ff.linear_in"}},
                                        {"img_mlp.2", {"ff.linear_out"}},
                                        {"txt_attn.qkv", {TEXT_QKV}},
                                        {"txt_attn.norm.query_norm", {"attn.norm_added_q"}, LAYER_NORM_SCALE},
                                        {"txt_attn.norm.key_norm", {"attn.norm_added_k"}, LAYER_NORM_SCALE},
                                        {"txt_attn.proj", {"attn.to_add_out"}},
                                        {"txt_mlp.0", {"ff_context.linear_in"}},
                                        {"txt_mlp.2", {"ff_context.linear_out"}},
                                        {0}};

static const LayerRow single_block[] = {{"linear1", {"attn.to_qkv_mlp_proj"}},
                                        {"norm.query_norm", {"attn.norm_q"}, LAYER_NORM_SCALE},
                                        {"norm.key_norm", {"attn.norm_k"}, LAYER_NORM_SCALE},
                                        {"linear2", {"attn.to_out"}},
                                        {0}};

static const LayerRow outer_layers[] = {
    {"img_in", {"x_embedder"}},
    {"txt_in", {"context_embedder"}, LAYER_TEXT_INPUT},
    {"time_in.in_layer", {"time_guidance_embed.timestep_embedder.linear_1"}},
    {"time_in.out_layer", {"time_guidance_embed.timestep_embedder.linear_2"}},
    {"double_stream_modulation_img.lin", {"double_stream_modulation_img.linear"}, LAYER_MODULATION},
    {"double_stream_modulation_txt.lin", {"double_stream_modulation_txt.linear"}, LAYER_MODULATION},
    {"single_stream_modulation.lin", {"single_stream_modulation.linear"}, LAYER_MODULATION},
    {"final_layer.adaLN_modulation.1", {"norm_out.linear"}, LAYER_MODULATION},
    {"final_layer.linear", {"proj_out"}, LAYER_OUTPUT},
    {0}};

static const LayerSize sizes[] = {
    {"linear_in", 6, 1}, {"linear_out", 1, 3}, {"to_qkv_mlp_proj", 9, 1}, {"attn.to_out", 1, 4}, {0}};

static const PublishedSize published[] = {
    {"FLUX.2 klein 4B", .width = 3072, .text_inputs = 7680, .outputs = 128, .blocks = {5, 20}},
    {"FLUX.2 klein 9B", .width = 4096, .text_inputs = 12288, .outputs = 128, .blocks = {8, 24}},
    {0}};

// A single block's first layer holds its q, k and v, so the sets that cover those take all of it.
#define IMAGE_QKV_AND_OUTPUT IMAGE_ATTENTION ",to_qkv_mlp_proj"
#define TEXT_SWIGLU "ff_context.linear_in,ff_context.linear_out"
#define BLOCK_LAYERS \
    IMAGE_QKV_AND_OUTPUT "," TEXT_ATTENTION "," TEXT_SWIGLU ",ff.linear_in,ff.linear_out,attn.to_out"

// The blocks have no modulations of their own, so ai-toolkit adapts the same layers as all+ffs.
static const TargetSet target_sets[] = {{"all", IMAGE_QKV_AND_OUTPUT "," TEXT_ATTENTION},
                                        {"mmdit", IMAGE_QKV_AND_OUTPUT},
                                        {"context", TEXT_ATTENTION},
                                        {"context+ffs", TEXT_ATTENTION "," TEXT_SWIGLU},
                                        {"all+ffs", BLOCK_LAYERS, true},
                                        {"ai-toolkit", BLOCK_LAYERS},
                                        {"all+ffs+embedder", BLOCK_LAYERS ",x_embedder", true},
                                        {0}};

const WeightNaming flux2_naming = {.groups = {{"double_blocks.", "transformer_blocks.", double_block},
                                              {"single_blocks.", "single_transformer_blocks.", single_block},
                                              {.rows = outer_layers}},
                                   .sizes = sizes,
                                   .published = published,
                                   .target_sets = target_sets,
                                   .single_file_marker = "double_stream_modulation_img.lin.weight",
                                   .single_file_prefix = "",
                                   .single_file_keys = {"axes_dims_rope"},
                                   .architecture_keyword = "flux2",
                                   .kohya_network_module = "networks.lora_flux_2",
                                   .diffusers_loads_kohya = true,
                                   .diffusers_loads_outer =
                                       "x_embedder,context_embedder,time_guidance_embed.*,proj_out",
                                   .diffusers_loads_lokr = true,
                                   .comfy_skips = "time_guidance_embed.*,*_stream_modulation*"};
