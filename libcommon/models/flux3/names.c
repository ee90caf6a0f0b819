// FLUX 3's layers under Black Forest Labs' names, and what its adapters are called and cover.
#include "models/weight_naming.h"

// A row gives its role, or is_default, only where that is not zero.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

static const LayerRow block[] = {{"q_proj", {"attn.to_q"}},
                                 {"k_proj", {"attn.to_k"}},
                                 {"v_proj", {"attn.to_v"}},
                                 {"attn_out", {"attn.to_out.0"}},
                                 {"norm.query_norm", {"attn.norm_q"}, LAYER_NORM_SCALE},
                                 {"norm.key_norm", {"attn.norm_k"}, LAYER_NORM_SCALE},
                                 {"mlp_in", {"ff.linear_in"}},
                                 {"mlp_out", {"ff.linear_out"}},
                                 {0}};

#define MODULATION(name) \
    { name ".lin", {name ".linear"}, LAYER_MODULATION }

static const LayerRow outer_layers[] = {
    {"emb_in.image", {"x_embedders.image"}},
    {"emb_in.image_cond", {"x_embedders.image_cond"}},
    {"txt_in", {"context_embedder"}, LAYER_TEXT_INPUT},
    {"time_in.in_layer", {"timestep_embedder.linear_1"}},
    {"time_in.out_layer", {"timestep_embedder.linear_2"}},
    {"ref_time_in.in_layer", {"target_timestep_embedder.linear_1"}},
    {"ref_time_in.out_layer", {"target_timestep_embedder.linear_2"}},
    MODULATION("early_stream_modulations.image"),
    MODULATION("early_stream_modulations.image_cond"),
    MODULATION("early_stream_modulations.txt"),
    MODULATION("single_stream_modulations.image"),
    MODULATION("single_stream_modulations.image_cond"),
    MODULATION("single_stream_modulations.txt"),
    {"final_layer.image.adaLN_modulation.1", {"norm_out.linear"}, LAYER_MODULATION},
    {"final_layer.image.linear", {"proj_out"}, LAYER_OUTPUT},
    {0}};

static const LayerSize sizes[] = {{"linear_in", 6, 1}, {"linear_out", 1, 3}, {0}};

static const PublishedSize published[] = {
    {"FLUX 3 klein", .width = 3072, .text_inputs = 20480, .outputs = 128, .blocks = {5, 5, 5, 28}}, {0}};

#define ATTENTION "to_q,to_k,to_v,to_out.0"
#define BLOCK_LAYERS ATTENTION ",ff.linear_in,ff.linear_out"

static const TargetSet target_sets[] = {{"all", ATTENTION},
                                        {"all+ffs", BLOCK_LAYERS, true},
                                        {"ai-toolkit", BLOCK_LAYERS},
                                        {"all+ffs+embedder", BLOCK_LAYERS ",x_embedders.*", true},
                                        {0}};

const WeightNaming flux3_naming = {
    .groups = {{"content_mode_blocks.image.", "mode_blocks.image.", block},
               {"content_mode_blocks.image_cond.", "mode_blocks.image_cond.", block},
               {"txt_mode_blocks.", "txt_mode_blocks.", block},
               {"single_blocks.", "single_transformer_blocks.", block},
               {.rows = outer_layers}},
    .sizes = sizes,
    .published = published,
    .target_sets = target_sets,
    .single_file_marker = "emb_in.image.weight",
    .single_file_unused = "repa_projectors.",
    .single_file_prefix = "",
    .single_file_keys = {"axes_dims_rope"},
    .architecture_keyword = "flux3",
    .kohya_network_module = "networks.lora",
    .comfy_skips =
        "x_embedders.*,context_embedder,*timestep_embedder.*,*_stream_modulations.*,norm_out.linear,proj_out",
    .adapters_have_original_names = true,
    .lokr_keys_have_dots = true,
    .reference_layers = "mode_blocks.image_cond.*,x_embedders.image_cond"};
