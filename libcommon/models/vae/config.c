#include "models/vae/config.h"

#include "models/latent_grid.h"
#include "models/supported.h"

static json_t *repeated(const char *text, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(list, json_string(text));
    return list;
}

static bool check_design(const JsonFile *file, int levels, Error *error) {
    json_t *design = json_pack("{s:s, s:i, s:i, s:o, s:o, s:n, s:n}", "act_fn", "silu", "in_channels",
                               VAE_IMAGE_CHANNELS, "out_channels", VAE_IMAGE_CHANNELS, "down_block_types",
                               repeated("DownEncoderBlock2D", levels), "up_block_types",
                               repeated("UpDecoderBlock2D", levels), "latents_mean", "latents_std");
    return config_supports(file, JSON_OPTIONAL, design, error);
}

static bool read_layers(const JsonFile *file, const char *class_name, int64_t usual_blocks,
                        int64_t usual_channels, VaeConfig *c, Error *error) {
    *c = (VaeConfig){.pixel_channels = VAE_IMAGE_CHANNELS,
                     .has_attention = true,
                     .has_quant_conv = true,
                     .has_post_quant_conv = true,
                     .strip_pixels = VAE_STRIP_PIXELS};
    ConfigSize sizes[] = {{"layers_per_block", &c->blocks_per_level, usual_blocks, 1, VAE_MAX_BLOCKS},
                          {"norm_num_groups", &c->groups, 32, 1, VAE_MAX_WIDTH},
                          {"latent_channels", &c->latent_channels, usual_channels, 1, MAX_LATENT_CHANNELS},
                          {0}};
    bool ok = config_supports(file, JSON_OPTIONAL, json_pack("{s:s}", "_class_name", class_name), error) &&
              json_file_ints(file, "block_out_channels", JSON_REQUIRED, 1, VAE_MAX_WIDTH, c->widths,
                             VAE_MAX_LEVELS, &c->levels, error) &&
              config_read_sizes(file, sizes, error) &&
              json_file_bool(file, "mid_block_add_attention", JSON_OPTIONAL, &c->has_attention, error) &&
              json_file_bool(file, "use_quant_conv", JSON_OPTIONAL, &c->has_quant_conv, error) &&
              json_file_bool(file, "use_post_quant_conv", JSON_OPTIONAL, &c->has_post_quant_conv, error) &&
              check_design(file, c->levels, error);
    if (!ok)
        return false;
    // FLUX.2's VAE also comes with a narrower decoder.
    int decoder_levels = c->levels;
    memcpy(c->decoder_widths, c->widths, sizeof c->widths);
    if (!json_file_ints(file, "decoder_block_out_channels", JSON_OPTIONAL, 1, VAE_MAX_WIDTH,
                        c->decoder_widths, VAE_MAX_LEVELS, &decoder_levels, error))
        return false;
    if (decoder_levels != c->levels)
        return fail(error,
                    "%s: \"decoder_block_out_channels\" is not as long as \"block_out_channels\"; restore "
                    "the model's own file",
                    file->path);
    for (int level = 0; level < c->levels; level++)
        if (c->widths[level] % c->groups || c->decoder_widths[level] % c->groups)
            return fail(error,
                        "%s: \"norm_num_groups\" does not divide each of \"block_out_channels\"; restore the "
                        "model's own file",
                        file->path);
    return true;
}

bool vae_config_read(const JsonFile *file, VaeConfig *c, Error *error) {
    if (!read_layers(file, "AutoencoderKL", 1, 4, c, error))
        return false;
    c->norm.scale = 0.18215;
    return json_file_double(file, "scaling_factor", JSON_OPTIONAL, 1e-6, 1e6, &c->norm.scale, error) &&
           json_file_double(file, "shift_factor", JSON_OPTIONAL, -1e6, 1e6, &c->norm.shift, error);
}

bool vae_config_read_flux2(const JsonFile *file, VaeConfig *c, Error *error) {
    if (!read_layers(file, "AutoencoderKLFlux2", 2, 32, c, error))
        return false;
    c->norm = (LatentNorm){
        .scale = 1, .features = c->latent_channels * PATCH * PATCH, .is_batch_norm = true, .epsilon = 1e-4};
    return config_supports(file, JSON_OPTIONAL, json_pack("{s:[i, i]}", "patch_size", PATCH, PATCH), error) &&
           json_file_double(file, "batch_norm_eps", JSON_OPTIONAL, 0, 1, &c->norm.epsilon, error);
}
