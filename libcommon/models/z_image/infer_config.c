// The sizes of a Z-Image transformer that came as a single file.
#include "models/inferred_config.h"
#include "models/latent_grid.h"
#include "models/z_image/z_image.h"

void z_image_infer_config(json_t *config, const TensorFiles *files) {
    config_set_size(config, "n_layers", count_numbered(files, "layers."));
    config_set_size(config, "n_refiner_layers", count_numbered(files, "noise_refiner."));
    config_set_size(config, "dim", shape_of(files, 0, "cap_embedder.1.weight"));
    config_set_size(config, "cap_feat_dim", shape_of(files, 1, "cap_embedder.1.weight"));
    config_set_size(config, "in_channels", shape_of(files, 1, "all_x_embedder.2-1.weight") / PATCH / PATCH);
    json_int_t head_size = shape_of(files, 0, "layers.0.attention.norm_q.weight");
    if (!head_size)
        return;
    config_set_size(config, "n_heads", json_get_int(config, "dim") / head_size);
    config_set_size(config, "n_kv_heads", shape_of(files, 0, "layers.0.attention.to_k.weight") / head_size);
    json_int_t first_axis = head_size / 4, other_axes = (head_size - first_axis) / 2;
    json_object_set_new(config, "axes_dims", json_pack("[I,I,I]", first_axis, other_axes, other_axes));
}
