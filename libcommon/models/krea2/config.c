// The sizes of a Krea 2 transformer, from its config or from a single file's tensors.
#include "models/blocks/rope.h"
#include "models/inferred_config.h"
#include "models/krea2/krea2.h"
#include "models/supported.h"

enum { WIDEST = 1 << 16 };

bool krea2_read_config(const JsonFile *file, TransformerConfig *c, Error *error) {
    int64_t *own = c->own, token_width;
    ConfigSize sizes[] = {{"in_channels", &token_width, 64, 4, 4096},
                          {"num_layers", &c->single_blocks, 28, 1, MAX_BLOCKS},
                          {"attention_head_dim", &c->head_size, 128, 2, 512},
                          {"num_attention_heads", &c->heads, 48, 1, 256},
                          {"num_key_value_heads", &own[KREA2_KEY_HEADS], 12, 1, 256},
                          {"intermediate_size", &c->mlp_width, 16384, 1, WIDEST},
                          {"num_text_layers", &own[KREA2_TEXT_STATES], 12, 1, MAX_KEPT_STATES},
                          {"text_hidden_dim", &own[KREA2_TEXT_WIDTH], 2560, 2, WIDEST},
                          {"text_num_attention_heads", &own[KREA2_TEXT_HEADS], 20, 1, 256},
                          {"text_num_key_value_heads", &own[KREA2_TEXT_KEY_HEADS], 20, 1, 256},
                          {"text_intermediate_size", &own[KREA2_TEXT_MLP_WIDTH], 6912, 1, WIDEST},
                          {"num_layerwise_text_blocks", &own[KREA2_LAYERWISE_BLOCKS], 2, 0, MAX_BLOCKS},
                          {"num_refiner_text_blocks", &own[KREA2_REFINER_BLOCKS], 2, 0, MAX_BLOCKS},
                          {0}};
    if (!config_read_sizes(file, sizes, error))
        return false;
    if (c->heads % own[KREA2_KEY_HEADS] || own[KREA2_TEXT_HEADS] % own[KREA2_TEXT_KEY_HEADS] ||
        own[KREA2_TEXT_WIDTH] % (2 * own[KREA2_TEXT_HEADS]) || token_width % ((int64_t)PATCH * PATCH))
        return fail(error,
                    "%s: its heads do not divide its widths, or in_channels is no multiple of 4; restore the "
                    "model's own config",
                    file->path);
    c->width = c->heads * c->head_size;
    c->latent_channels = token_width / PATCH / PATCH;
    c->text->width = own[KREA2_TEXT_STATES] * own[KREA2_TEXT_WIDTH];
    c->rope_axes = 3;
    memcpy(c->axis_widths, (int64_t[MAX_ROPE_AXES]){32, 48, 48}, sizeof c->axis_widths);
    c->rope_theta = 1000;
    return config_supports(file, JSON_OPTIONAL,
                           json_pack("{s:i, s:f}", "timestep_embed_dim", SINUSOID_WIDTH, "norm_eps", 1e-5),
                           error) &&
           rope_read_config(file, "axes_dims_rope", c, error);
}

void krea2_infer_config(json_t *config, const TensorFiles *files) {
    config_set_size(config, "in_channels", shape_of(files, 1, "img_in.weight"));
    config_set_size(config, "num_layers", count_numbered(files, "transformer_blocks."));
    config_set_size(config, "intermediate_size", shape_of(files, 0, "transformer_blocks.0.ff.up.weight"));
    config_set_size(config, "attention_head_dim",
                    shape_of(files, 0, "transformer_blocks.0.attn.norm_q.weight"));
    json_int_t head_size = json_get_int(config, "attention_head_dim");
    config_set_size(config, "num_attention_heads", shape_of(files, 0, "img_in.weight") / head_size);
    config_set_size(config, "num_key_value_heads",
                    shape_of(files, 0, "transformer_blocks.0.attn.to_k.weight") / head_size);
    json_int_t first_axis = head_size / 4, other_axes = (head_size - first_axis) / 2;
    json_object_set_new(config, "axes_dims_rope", json_pack("[I,I,I]", first_axis, other_axes, other_axes));

    config_set_size(config, "num_text_layers", shape_of(files, 1, "text_fusion.projector.weight"));
    config_set_size(config, "text_hidden_dim", shape_of(files, 1, "txt_in.linear_1.weight"));
    config_set_size(config, "num_layerwise_text_blocks",
                    count_numbered(files, "text_fusion.layerwise_blocks."));
    config_set_size(config, "num_refiner_text_blocks", count_numbered(files, "text_fusion.refiner_blocks."));
    config_set_size(config, "text_intermediate_size",
                    shape_of(files, 0, "text_fusion.refiner_blocks.0.ff.up.weight"));
    int64_t text_head_size = shape_of(files, 0, "text_fusion.refiner_blocks.0.attn.norm_q.weight");
    if (!text_head_size)
        return;
    config_set_size(config, "text_num_attention_heads",
                    json_get_int(config, "text_hidden_dim") / text_head_size);
    config_set_size(config, "text_num_key_value_heads",
                    shape_of(files, 0, "text_fusion.refiner_blocks.0.attn.to_k.weight") / text_head_size);
}
