// The sizes of a FLUX 3 transformer, from its config or from a single file's tensors.
#include "models/blocks/rope.h"
#include "models/flux3/flux3.h"
#include "models/inferred_config.h"
#include "models/supported.h"

bool flux3_read_config(const JsonFile *file, TransformerConfig *c, Error *error) {
    int64_t token_width;
    double mlp_ratio = 3;
    ConfigSize sizes[] = {{"in_channels", &token_width, 128, 4, 4096},
                          {"num_layers", &c->own[FLUX3_STREAM_BLOCKS], 5, 1, MAX_BLOCKS},
                          {"num_single_layers", &c->single_blocks, 28, 1, MAX_BLOCKS},
                          {"attention_head_dim", &c->head_size, 128, 2, 512},
                          {"num_attention_heads", &c->heads, 24, 1, 256},
                          {0}};
    if (!config_read_sizes(file, sizes, error) ||
        !json_file_double(file, "mlp_ratio", JSON_OPTIONAL, 1, 16, &mlp_ratio, error) ||
        !json_file_bool(file, "flow_map", JSON_OPTIONAL, &c->has_next_sigma, error))
        return false;
    if (token_width % ((int64_t)PATCH * PATCH))
        return fail(error, "%s: in_channels must be a multiple of 4; restore the model's own config",
                    file->path);
    c->latent_channels = token_width / PATCH / PATCH;
    c->width = c->heads * c->head_size;
    c->mlp_width = (int64_t)((double)c->width * mlp_ratio);
    c->rope_axes = 4;
    memcpy(c->axis_widths, (int64_t[]){32, 32, 32, 32}, sizeof c->axis_widths);
    c->rope_theta = 10000;
    json_t *design = json_pack("{s:I, s:i, s:f}", "cond_in_channels", (json_int_t)token_width,
                               "timestep_channels", SINUSOID_WIDTH, "eps", 1e-6);
    return config_supports(file, JSON_OPTIONAL, design, error) &&
           rope_read_config(file, "axes_dims_rope", c, error);
}

void flux3_infer_config(json_t *config, const TensorFiles *files) {
    config_set_size(config, "in_channels", shape_of(files, 1, "x_embedders.image.weight"));
    config_set_size(config, "cond_in_channels", shape_of(files, 1, "x_embedders.image_cond.weight"));
    config_set_size(config, "joint_attention_dim", shape_of(files, 1, "context_embedder.weight"));
    config_set_size(config, "num_layers", count_numbered(files, "txt_mode_blocks."));
    config_set_size(config, "num_single_layers", count_numbered(files, "single_transformer_blocks."));
    config_set_size(config, "attention_head_dim", shape_of(files, 0, "txt_mode_blocks.0.attn.norm_q.weight"));
    json_int_t head_size = json_get_int(config, "attention_head_dim"), axis = head_size / 4;
    json_object_set_new(config, "axes_dims_rope", json_pack("[I,I,I,I]", axis, axis, axis, axis));
    int64_t width = shape_of(files, 0, "x_embedders.image.weight"),
            mlp_width = shape_of(files, 1, "txt_mode_blocks.0.ff.linear_out.weight");
    config_set_size(config, "num_attention_heads", width / head_size);
    if (width && mlp_width)
        json_object_set_new(config, "mlp_ratio", json_real((double)mlp_width / (double)width));
    json_object_set_new(config, "flow_map",
                        json_boolean(tensor_files_find(files, "target_timestep_embedder.linear_1.weight")));
}
