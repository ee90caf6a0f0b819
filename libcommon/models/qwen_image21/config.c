// The sizes of a Qwen-Image 2.1 transformer, from its config or from a single file's tensors.
#include "models/blocks/rope.h"
#include "models/inferred_config.h"
#include "models/qwen_image21/qwen_image21.h"
#include "models/supported.h"

bool qwen_image21_read_config(const JsonFile *file, TransformerConfig *c, Error *error) {
    int64_t mlp_ratio;
    ConfigSize sizes[] = {{"in_channels", &c->latent_channels, 64, 1, 1024},
                          {"num_layers", &c->single_blocks, 32, 1, MAX_BLOCKS},
                          {"attention_head_dim", &c->head_size, 128, 2, 512},
                          {"num_attention_heads", &c->heads, 32, 1, 256},
                          {"mlp_ratio", &mlp_ratio, 3, 1, 16},
                          {0}};
    if (!config_read_sizes(file, sizes, error))
        return false;
    c->width = c->heads * c->head_size;
    c->mlp_width = c->width * mlp_ratio;
    c->rope_axes = 3;
    memcpy(c->axis_widths, (int64_t[MAX_ROPE_AXES]){16, 56, 56}, sizeof c->axis_widths);
    c->rope_theta = 10000;
    // diffusers' table of angles runs from -1024 to 8191, and the image's place is one past its text.
    c->grid = 2048;
    c->most_text_tokens = 8191;
    json_t *design = json_pack("{s:i, s:I, s:f, s:b}", "patch_size", 1, "out_channels",
                               (json_int_t)c->latent_channels, "eps", 1e-6, "causal_condition", true);
    return config_supports(file, JSON_OPTIONAL, design, error) &&
           rope_read_config(file, "axes_dims_rope", c, error);
}

void qwen_image21_infer_config(json_t *config, const TensorFiles *files) {
    config_set_size(config, "in_channels", shape_of(files, 1, "img_in.weight"));
    config_set_size(config, "out_channels", shape_of(files, 0, "proj_out.weight"));
    config_set_size(config, "context_in_dim", shape_of(files, 1, "txt_in.in_layer.weight"));
    config_set_size(config, "num_layers", count_numbered(files, "transformer_blocks."));
    config_set_size(config, "attention_head_dim",
                    shape_of(files, 0, "transformer_blocks.0.attn.norm_q.weight"));
    json_int_t head_size = json_get_int(config, "attention_head_dim");
    json_int_t first_axis = head_size / 8, other_axes = (head_size - first_axis) / 2;
    json_object_set_new(config, "axes_dims_rope", json_pack("[I,I,I]", first_axis, other_axes, other_axes));
    int64_t width = shape_of(files, 0, "img_in.weight");
    config_set_size(config, "num_attention_heads", width / head_size);
    if (width)
        config_set_size(config, "mlp_ratio",
                        shape_of(files, 1, "transformer_blocks.0.img_mlp.out.weight") / width);
}
