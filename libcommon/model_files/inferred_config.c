#include "model_files/inferred_config.h"

#include "base/memory.h"
#include "models/transformer.h"

#include <math.h>

enum { USUAL_HEAD_SIZE = 64, USUAL_GROUPS = 32 };

__attribute__((format(printf, 2, 3))) static const TensorInfo *find(const TensorFiles *files,
                                                                    const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *name = string_vformat(format, arguments);
    va_end(arguments);
    const TensorInfo *tensor = tensor_files_find(files, name);
    free(name);
    return tensor;
}

// 0 if there is no such side.
static int64_t side_of(const TensorInfo *tensor, int side) {
    return tensor && side < tensor->rank ? tensor->shape[side] : 0;
}

static int64_t side(const TensorFiles *files, const char *name, int number) {
    return side_of(tensor_files_find(files, name), number);
}

// One more than the highest number that follows `start` in a name, so that a gap is reported as missing.
static int count_numbered(const TensorFiles *files, const char *start) {
    int64_t count = 0;
    for (int64_t i = 0; i < tensor_files_count(files); i++) {
        const char *name = tensor_files_at(files, i)->name;
        if (!strncmp(name, start, strlen(start)))
            count = max_i64(count, min_i64(strtoll(name + strlen(start), NULL, 10), INT16_MAX) + 1);
    }
    return (int)count;
}

// A size that a missing tensor hides stays as it was, so that the tensor is named when it is needed.
static void set_size(json_t *config, const char *key, int64_t size) {
    if (size > 0)
        json_object_set_new(config, key, json_integer(size));
}

static int64_t get_size(const json_t *config, const char *key) {
    return json_integer_value(json_object_get(config, key));
}

static void infer_flux(json_t *config, const TensorFiles *files) {
    int64_t head_size = get_size(config, "attention_head_dim"), first_axis = head_size / 8;
    json_t *axes = tensor_files_parse_metadata(files, ROPE_AXES_METADATA);
    json_int_t other_axes = (head_size - first_axis) / 2;
    json_object_set_new(config, "axes_dims_rope",
                        axes ? axes : json_pack("[I,I,I]", (json_int_t)first_axis, other_axes, other_axes));
    json_object_set_new(config, "num_single_layers",
                        json_integer(count_numbered(files, "single_transformer_blocks.")));
    json_object_set_new(config, "guidance_embeds",
                        json_boolean(find(files, "time_text_embed.guidance_embedder.linear_1.weight")));
    set_size(config, "in_channels", side(files, "x_embedder.weight", 1));
    if (side(files, "proj_out.weight", 0) != get_size(config, "in_channels"))
        set_size(config, "out_channels", side(files, "proj_out.weight", 0));
}

static void infer_sd3(json_t *config, const TensorFiles *files) {
    set_size(config, "caption_projection_dim", side(files, "context_embedder.weight", 0));
    set_size(config, "in_channels", side(files, "pos_embed.proj.weight", 1));
    set_size(config, "out_channels", side(files, "proj_out.weight", 0) / ((int64_t)PATCH * PATCH));
    set_size(config, "pos_embed_max_size", llround(sqrt((double)side(files, "pos_embed.pos_embed", 1))));
    if (find(files, "transformer_blocks.0.attn.norm_q.weight"))
        json_object_set_new(config, "qk_norm", json_string("rms_norm"));
    json_t *dual = json_array();
    for (int i = 0; i < get_size(config, "num_layers"); i++)
        if (find(files, "transformer_blocks.%d.attn2.to_q.weight", i))
            json_array_append_new(dual, json_integer(i));
    if (json_array_size(dual))
        json_object_set(config, "dual_attention_layers", dual);
    json_decref(dual);
}

static void infer_transformer(json_t *config, const TensorFiles *files) {
    set_size(config, "num_layers", count_numbered(files, "transformer_blocks."));
    set_size(config, "attention_head_dim", side(files, "transformer_blocks.0.attn.norm_q.weight", 0));
    set_size(config, "num_attention_heads",
             side(files, "context_embedder.weight", 0) / get_size(config, "attention_head_dim"));
    set_size(config, "joint_attention_dim", side(files, "context_embedder.weight", 1));
    set_size(config, "pooled_projection_dim",
             side(files, "time_text_embed.text_embedder.linear_1.weight", 1));
    (json_object_get(config, "num_single_layers") ? infer_flux : infer_sd3)(config, files);
}

static bool infer_vae(json_t *config, const TensorFiles *files) {
    json_t *widths = json_array();
    bool has_usual_groups = true;
    for (int i = 0, levels = count_numbered(files, "encoder.down_blocks."); i < levels; i++) {
        int64_t width = side_of(find(files, "encoder.down_blocks.%d.resnets.0.conv1.weight", i), 0);
        json_array_append_new(widths, json_integer(width));
        has_usual_groups = has_usual_groups && width % USUAL_GROUPS == 0;
    }
    if (json_array_size(widths))
        json_object_set(config, "block_out_channels", widths);
    json_decref(widths);
    set_size(config, "layers_per_block", count_numbered(files, "encoder.down_blocks.0.resnets."));
    set_size(config, "latent_channels", side(files, "decoder.conv_in.weight", 1));
    json_object_set_new(config, "use_quant_conv", json_boolean(find(files, "quant_conv.weight")));
    json_object_set_new(config, "use_post_quant_conv", json_boolean(find(files, "post_quant_conv.weight")));
    return has_usual_groups;
}

static bool infer_clip(json_t *config, const TensorFiles *files) {
    set_size(config, "num_hidden_layers", count_numbered(files, "text_model.encoder.layers."));
    set_size(config, "vocab_size", side(files, "text_model.embeddings.token_embedding.weight", 0));
    set_size(config, "hidden_size", side(files, "text_model.embeddings.token_embedding.weight", 1));
    set_size(config, "max_position_embeddings",
             side(files, "text_model.embeddings.position_embedding.weight", 0));
    set_size(config, "intermediate_size", side(files, "text_model.encoder.layers.0.mlp.fc1.weight", 0));
    if (json_object_get(config, "projection_dim"))
        set_size(config, "projection_dim", side(files, "text_projection.weight", 0));
    set_size(config, "num_attention_heads", get_size(config, "hidden_size") / USUAL_HEAD_SIZE);
    return get_size(config, "hidden_size") % USUAL_HEAD_SIZE == 0;
}

static void infer_t5(json_t *config, const TensorFiles *files) {
    static const char bias[] = "encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight";
    set_size(config, "num_layers", count_numbered(files, "encoder.block."));
    set_size(config, "vocab_size", side(files, "shared.weight", 0));
    set_size(config, "d_model", side(files, "shared.weight", 1));
    set_size(config, "relative_attention_num_buckets", side(files, bias, 0));
    set_size(config, "num_heads", side(files, bias, 1));
    set_size(config, "d_kv",
             side(files, "encoder.block.0.layer.0.SelfAttention.q.weight", 0) /
                 get_size(config, "num_heads"));
    set_size(config, "d_ff", side(files, "encoder.block.0.layer.1.DenseReluDense.wo.weight", 1));
}

ConfigFit config_infer(json_t *config, PartKind kind, const TensorFiles *files) {
    json_t *published = json_copy(config);
    bool follows_rules = true;
    if (kind == PART_TRANSFORMER)
        infer_transformer(config, files);
    else if (kind == PART_T5)
        infer_t5(config, files);
    else
        follows_rules = (kind == PART_VAE ? infer_vae : infer_clip)(config, files);
    bool is_published = json_equal(published, config);
    json_decref(published);
    return is_published ? CONFIG_PUBLISHED : follows_rules ? CONFIG_RESIZED : CONFIG_UNKNOWN;
}
