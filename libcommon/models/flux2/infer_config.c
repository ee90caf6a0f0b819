// The sizes of a FLUX.2 transformer that came as a single file.
#include "models/flux2/flux2.h"
#include "models/inferred_config.h"

void flux2_infer_config(json_t *config, const TensorFiles *files) {
    infer_mmdit_config(config, files);
    json_int_t head_size = json_get_int(config, "attention_head_dim"), axis = head_size / 4;
    json_object_set_new(config, "axes_dims_rope", json_pack("[I,I,I,I]", axis, axis, axis, axis));
    json_object_set_new(config, "num_single_layers",
                        json_integer(count_numbered(files, "single_transformer_blocks.")));
    int64_t width = json_get_int(config, "num_attention_heads") * head_size;
    int64_t mlp_width = shape_of(files, 1, "transformer_blocks.0.ff.linear_out.weight");
    if (mlp_width)
        json_object_set_new(config, "mlp_ratio", json_real((double)mlp_width / (double)width));
    json_object_set_new(
        config, "guidance_embeds",
        json_boolean(tensor_files_find(files, "time_guidance_embed.guidance_embedder.linear_1.weight")));
    config_set_size(config, "timestep_guidance_channels",
                    shape_of(files, 1, "time_guidance_embed.timestep_embedder.linear_1.weight"));
    config_set_size(config, "in_channels", shape_of(files, 1, "x_embedder.weight"));
    int64_t out_channels = shape_of(files, 0, "proj_out.weight");
    if (out_channels != json_get_int(config, "in_channels"))
        config_set_size(config, "out_channels", out_channels);
}
