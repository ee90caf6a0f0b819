// diffusers' names for the layers of the double block and its embedders, for the families that share them.
#pragma once

#define IMAGE_QKV "attn.to_q", "attn.to_k", "attn.to_v"
#define TEXT_QKV "attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"
#define EMBEDDER(name, layer) "time_text_embed." name "_embedder.linear_" layer

// Lists for --lora-target.
#define IMAGE_ATTENTION "to_q,to_k,to_v,to_out.0"
#define TEXT_ATTENTION "add_q_proj,add_k_proj,add_v_proj,to_add_out"
#define TEXT_MLP "ff_context.net.0.proj,ff_context.net.2"
#define DOUBLE_BLOCK_LAYERS IMAGE_ATTENTION "," TEXT_ATTENTION "," TEXT_MLP ",ff.net.0.proj,ff.net.2"
#define DOUBLE_BLOCK_MODULATIONS "norm1.linear,norm1_context.linear"

// Rows of a table of TargetSet.
// clang-format off
#define DOUBLE_BLOCK_TARGET_SETS                                             \
    {"all", IMAGE_ATTENTION "," TEXT_ATTENTION}, {"mmdit", IMAGE_ATTENTION}, \
    {"context", TEXT_ATTENTION}, {"context+ffs", TEXT_ATTENTION "," TEXT_MLP}
// clang-format on
