#include "models/flux_config.h"

#include <string.h>

static bool read_sizes(const JsonFile *file, FluxConfig *c, Error *error) {
    int axes = FLUX_AXES;
    bool ok =
        json_file_int(file, "num_layers", JSON_REQUIRED, 0, 256, &c->double_blocks, error) &&
        json_file_int(file, "num_single_layers", JSON_REQUIRED, 0, 256, &c->single_blocks, error) &&
        json_file_int(file, "num_attention_heads", JSON_REQUIRED, 1, 256, &c->heads, error) &&
        json_file_int(file, "attention_head_dim", JSON_REQUIRED, 2, 512, &c->head_size, error) &&
        json_file_int(file, "in_channels", JSON_REQUIRED, 4, 4096, &c->token_width, error) &&
        json_file_int(file, "joint_attention_dim", JSON_REQUIRED, 1, 65536, &c->text_width, error) &&
        json_file_int(file, "pooled_projection_dim", JSON_REQUIRED, 1, 65536, &c->pooled_width, error) &&
        json_file_bool(file, "guidance_embeds", JSON_OPTIONAL, &c->has_guidance, error) &&
        json_file_ints(file, "axes_dims_rope", JSON_OPTIONAL, 0, 512, c->axis_widths, FLUX_AXES, &axes,
                       error);
    return ok && (axes == FLUX_AXES || fail(error, "%s: axes_dims_rope must have three entries", file->path));
}

bool flux_config_read(const JsonFile *file, FluxConfig *c, Error *error) {
    *c = (FluxConfig){.axis_widths = {16, 56, 56}};
    const char *kind = "FluxTransformer2DModel";
    if (!json_file_string(file, "_class_name", JSON_OPTIONAL, &kind, error))
        return false;
    if (strcmp(kind, "FluxTransformer2DModel") != 0)
        return fail(error, "%s describes a %s; give --model a FLUX.1 model", file->path, kind);
    if (!read_sizes(file, c, error))
        return false;

    int64_t patch = 1, out_channels = c->token_width;
    if (!json_file_int(file, "patch_size", JSON_OPTIONAL, 1, 1, &patch, error) ||
        !json_file_int(file, "out_channels", JSON_OPTIONAL, 1, 4096, &out_channels, error))
        return false;
    if (out_channels != c->token_width || c->token_width % 4)
        return fail(error,
                    "%s has %lld input and %lld output channels, as the Fill and Control models do; "
                    "give --model a text-to-image model",
                    file->path, (long long)c->token_width, (long long)out_channels);
    const int64_t *axes = c->axis_widths;
    if (axes[0] + axes[1] + axes[2] != c->head_size || (axes[0] | axes[1] | axes[2]) % 2)
        return fail(error,
                    "%s: axes_dims_rope must be even numbers that add up to attention_head_dim; "
                    "restore the model's own config",
                    file->path);
    if (c->double_blocks + c->single_blocks == 0)
        return fail(error, "%s describes a model with no blocks; restore the model's own config", file->path);
    c->width = c->heads * c->head_size;
    c->latent_channels = c->token_width / 4;
    return true;
}
