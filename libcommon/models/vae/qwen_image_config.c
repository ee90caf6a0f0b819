// The configs of the two autoencoders in qwen_image.h.
#include "models/supported.h"
#include "models/vae/config.h"

#include <inttypes.h>
#include <math.h>

enum { MAX_MULTIPLIER = 64, RGBA_CHANNELS = VAE_IMAGE_CHANNELS + 1 };

// Each channel's value serves the four features of its patch.
static bool read_statistics(const JsonFile *file, const char *key, int64_t channels, bool is_divisor,
                            float *features, Error *error) {
    const json_t *list = json_object_get(file->root, key);
    bool ok = (int64_t)json_array_size(list) == channels;
    for (int64_t i = 0; ok && i < channels * PATCH * PATCH; i++) {
        const json_t *value = json_array_get(list, (size_t)(i / PATCH / PATCH));
        features[i] = (float)fmin(fmax(json_number_value(value), -1e30), 1e30);
        ok = json_is_number(value) && (!is_divisor || isnormal(features[i]));
    }
    return ok ||
           fail(error, "%s: \"%s\" is not a list of %" PRId64 " numbers%s; restore the model's own file",
                file->path, key, channels, is_divisor ? " other than 0" : "");
}

static bool read_time_axis(const JsonFile *file, VaeConfig *c, Error *error) {
    const json_t *list = json_object_get(file->root, "temperal_downsample");
    bool ok = (int64_t)json_array_size(list) == c->levels - 1;
    for (int level = 0; ok && level < c->levels - 1; level++) {
        c->halves_time[level] = json_is_true(json_array_get(list, (size_t)level));
        ok = json_is_boolean(json_array_get(list, (size_t)level));
    }
    return ok ||
           fail(error,
                "%s: \"temperal_downsample\" is not a list of %d booleans; restore the model's own file",
                file->path, c->levels - 1);
}

// Shortcuts can only keep or double a width, and the last level's only keeps it. Without them, each
// upsampler halves one.
static bool widths_are_supported(const VaeConfig *c, const int64_t *multipliers) {
    bool ok = multipliers[0] == 1;
    for (int level = 1; ok && level < c->levels; level++) {
        bool doubles = multipliers[level] == 2 * multipliers[level - 1] && level < c->levels - 1;
        ok = c->has_level_shortcuts ? doubles || multipliers[level] == multipliers[level - 1]
                                    : c->decoder_widths[level] % 2 == 0;
    }
    return ok;
}

static bool read_layers(const JsonFile *file, int64_t usual_channels, VaeConfig *c, Error *error) {
    int64_t base, decoder_base, multipliers[VAE_MAX_LEVELS];
    ConfigSize sizes[] = {{"base_dim", &base, 96, 1, VAE_MAX_WIDTH / MAX_MULTIPLIER},
                          {"decoder_base_dim", &decoder_base, 144, 1, VAE_MAX_WIDTH / MAX_MULTIPLIER},
                          {"num_res_blocks", &c->blocks_per_level, 2, 1, VAE_MAX_BLOCKS},
                          {"z_dim", &c->latent_channels, usual_channels, 1, MAX_LATENT_CHANNELS},
                          {0}};
    if (!config_read_sizes(file, sizes, error) ||
        !json_file_ints(file, "dim_mult", JSON_REQUIRED, 1, MAX_MULTIPLIER, multipliers, VAE_MAX_LEVELS,
                        &c->levels, error))
        return false;
    if (!c->has_level_shortcuts || json_is_null(json_object_get(file->root, "decoder_base_dim")))
        decoder_base = base;
    for (int level = 0; level < c->levels; level++) {
        c->widths[level] = base * multipliers[level];
        c->decoder_widths[level] = decoder_base * multipliers[level];
    }
    if (!c->levels || !widths_are_supported(c, multipliers))
        return fail(error, "%s: this \"dim_mult\" is not supported; restore the model's own file",
                    file->path);
    c->strip_pixels = VAE_STRIP_PIXELS;
    c->norm = (LatentNorm){.scale = 1, .features = c->latent_channels * PATCH * PATCH};
    return read_statistics(file, "latents_mean", c->latent_channels, false, c->norm.means, error) &&
           read_statistics(file, "latents_std", c->latent_channels, true, c->norm.deviations, error);
}

bool vae_config_read_qwen_image(const JsonFile *file, VaeConfig *c, Error *error) {
    *c = (VaeConfig){.pixel_channels = VAE_IMAGE_CHANNELS};
    json_t *design = json_pack("{s:s, s:[], s:i}", "_class_name", "AutoencoderKLQwenImage", "attn_scales",
                               "input_channels", VAE_IMAGE_CHANNELS);
    return config_supports(file, JSON_OPTIONAL, design, error) && read_layers(file, 16, c, error);
}

bool vae_config_read_qwen_image21(const JsonFile *file, VaeConfig *c, Error *error) {
    *c = (VaeConfig){.pixel_channels = RGBA_CHANNELS, .has_level_shortcuts = true};
    json_t *design =
        json_pack("{s:s, s:b, s:i, s:i, s:n}", "_class_name", "AutoencoderKLQwenImage21", "is_residual", true,
                  "in_channels", RGBA_CHANNELS, "out_channels", RGBA_CHANNELS, "patch_size");
    return config_supports(file, JSON_OPTIONAL, design, error) && read_layers(file, 64, c, error) &&
           read_time_axis(file, c, error);
}
