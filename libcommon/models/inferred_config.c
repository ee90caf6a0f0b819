#include "models/inferred_config.h"

#include "base/memory.h"

enum { USUAL_HEAD_SIZE = 64, USUAL_GROUPS = 32 };

int64_t shape_of(const TensorFiles *files, int axis, const char *name) {
    const TensorInfo *tensor = tensor_files_find(files, name);
    return tensor && axis < tensor->rank ? tensor->shape[axis] : 0;
}

int count_numbered(const TensorFiles *files, const char *start) {
    int64_t count = 0;
    for (int64_t i = 0; i < tensor_files_count(files); i++) {
        const char *name = tensor_files_at(files, i)->name;
        if (string_starts_with(name, start))
            count = max_i64(count, min_i64(strtoll(name + strlen(start), NULL, 10), INT16_MAX) + 1);
    }
    return (int)count;
}

void config_set_size(json_t *config, const char *key, int64_t size) {
    if (size > 0)
        json_object_set_new(config, key, json_integer(size));
}

void infer_mmdit_config(json_t *config, const TensorFiles *files) {
    config_set_size(config, "num_layers", count_numbered(files, "transformer_blocks."));
    config_set_size(config, "attention_head_dim",
                    shape_of(files, 0, "transformer_blocks.0.attn.norm_q.weight"));
    config_set_size(config, "num_attention_heads",
                    shape_of(files, 0, "context_embedder.weight") /
                        json_get_int(config, "attention_head_dim"));
    config_set_size(config, "joint_attention_dim", shape_of(files, 1, "context_embedder.weight"));
    config_set_size(config, "pooled_projection_dim",
                    shape_of(files, 1, "time_text_embed.text_embedder.linear_1.weight"));
}

// From the image's side, where the decoder's levels end.
static json_t *level_widths(const TensorFiles *files, const char *start, bool is_decoder) {
    json_t *widths = json_array();
    for (int i = 0, levels = count_numbered(files, start); i < levels; i++) {
        AUTO_FREE char *name =
            string_format("%s%d.resnets.0.conv1.weight", start, is_decoder ? levels - 1 - i : i);
        json_array_append_new(widths, json_integer(shape_of(files, 0, name)));
    }
    return widths;
}

// Its latents' statistics are only in a config, so the published one serves no other size.
static bool infer_qwen_image_vae_config(json_t *config, const TensorFiles *files) {
    config_set_size(config, "base_dim", shape_of(files, 0, "encoder.conv_in.weight"));
    if (json_object_get(config, "decoder_base_dim"))
        config_set_size(config, "decoder_base_dim", shape_of(files, 1, "decoder.conv_out.weight"));
    config_set_size(config, "num_res_blocks", count_numbered(files, "decoder.up_blocks.0.resnets.") - 1);
    config_set_size(config, "z_dim", shape_of(files, 1, "decoder.conv_in.weight"));
    return false;
}

bool infer_vae_config(json_t *config, const TensorFiles *files) {
    if (json_object_get(config, "base_dim"))
        return infer_qwen_image_vae_config(config, files);
    json_auto_t *widths = level_widths(files, "encoder.down_blocks.", false);
    bool has_usual_groups = true;
    for (size_t i = 0; i < json_array_size(widths); i++)
        has_usual_groups =
            has_usual_groups && json_integer_value(json_array_get(widths, i)) % USUAL_GROUPS == 0;
    if (json_array_size(widths))
        json_object_set(config, "block_out_channels", widths);
    json_auto_t *decoder_widths = level_widths(files, "decoder.up_blocks.", true);
    if (json_array_size(decoder_widths) && !json_equal(widths, decoder_widths))
        json_object_set(config, "decoder_block_out_channels", decoder_widths);
    config_set_size(config, "layers_per_block", count_numbered(files, "encoder.down_blocks.0.resnets."));
    config_set_size(config, "latent_channels", shape_of(files, 1, "decoder.conv_in.weight"));
    json_object_set_new(config, "use_quant_conv",
                        json_boolean(tensor_files_find(files, "quant_conv.weight")));
    json_object_set_new(config, "use_post_quant_conv",
                        json_boolean(tensor_files_find(files, "post_quant_conv.weight")));
    return has_usual_groups;
}

bool infer_clip_config(json_t *config, const TensorFiles *files) {
    static const char words[] = "text_model.embeddings.token_embedding.weight";
    config_set_size(config, "num_hidden_layers", count_numbered(files, "text_model.encoder.layers."));
    config_set_size(config, "vocab_size", shape_of(files, 0, words));
    config_set_size(config, "hidden_size", shape_of(files, 1, words));
    config_set_size(config, "max_position_embeddings",
                    shape_of(files, 0, "text_model.embeddings.position_embedding.weight"));
    config_set_size(config, "intermediate_size",
                    shape_of(files, 0, "text_model.encoder.layers.0.mlp.fc1.weight"));
    if (json_object_get(config, "projection_dim"))
        config_set_size(config, "projection_dim", shape_of(files, 0, "text_projection.weight"));
    config_set_size(config, "num_attention_heads", json_get_int(config, "hidden_size") / USUAL_HEAD_SIZE);
    return json_get_int(config, "hidden_size") % USUAL_HEAD_SIZE == 0;
}

bool infer_t5_config(json_t *config, const TensorFiles *files) {
    static const char bias[] = "encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight";
    config_set_size(config, "num_layers", count_numbered(files, "encoder.block."));
    config_set_size(config, "vocab_size", shape_of(files, 0, "shared.weight"));
    config_set_size(config, "d_model", shape_of(files, 1, "shared.weight"));
    config_set_size(config, "relative_attention_num_buckets", shape_of(files, 0, bias));
    config_set_size(config, "num_heads", shape_of(files, 1, bias));
    config_set_size(config, "d_kv",
                    shape_of(files, 0, "encoder.block.0.layer.0.SelfAttention.q.weight") /
                        json_get_int(config, "num_heads"));
    config_set_size(config, "d_ff", shape_of(files, 1, "encoder.block.0.layer.1.DenseReluDense.wo.weight"));
    return true;
}

bool infer_language_model_config(json_t *config, const TensorFiles *files) {
    // A published model with its last layers cut off keeps their count, since states may be counted from the
    // end.
    if (shape_of(files, 1, "embed_tokens.weight") != json_get_int(config, "hidden_size"))
        config_set_size(config, "num_hidden_layers", count_numbered(files, "layers."));
    config_set_size(config, "vocab_size", shape_of(files, 0, "embed_tokens.weight"));
    config_set_size(config, "hidden_size", shape_of(files, 1, "embed_tokens.weight"));
    config_set_size(config, "intermediate_size", shape_of(files, 0, "layers.0.mlp.gate_proj.weight"));
    config_set_size(config, "head_dim", shape_of(files, 0, "layers.0.self_attn.q_norm.weight"));
    int64_t head_size = json_get_int(config, "head_dim");
    config_set_size(config, "num_attention_heads",
                    shape_of(files, 0, "layers.0.self_attn.q_proj.weight") / head_size);
    config_set_size(config, "num_key_value_heads",
                    shape_of(files, 0, "layers.0.self_attn.k_proj.weight") / head_size);
    return true;
}
