#include "flow/encoded.h"

#include "base/memory.h"
#include "cache-format/keys.h"

bool open_transformer(const ModelOptions *options, const Cache *cache, ModelSource **source,
                      TransformerConfig *config, Error *error) {
    ModelOptions model = *options;
    model_options_recall(&model, cache ? cache_settings(cache) : NULL);
    *source = NULL;
    if (!model_source_open(&model, source, error))
        return model.model && !options->model
                   ? fail_within(error, "the model that cache %s remembers", cache_folder(cache))
                   : false;
    return model_source_transformer(*source, config, error);
}

bool cache_matches_transformer(const Cache *cache, const TransformerConfig *config, Error *error) {
    const struct {
        const char *setting, *what, *tool;
        int64_t needed;
    } sizes[] = {
        {CACHE_LATENT_CHANNELS, "latent channels", "dit-vae-encode", config->latent_channels},
        {CACHE_TEXT_WIDTH, "text features", "dit-text-encode", config->text_width},
        {CACHE_POOLED_WIDTH, "pooled features", "dit-text-encode", config->pooled_width},
    };
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        int64_t cached = cache_setting_integer(cache, sizes[i].setting);
        if (cached && cached != sizes[i].needed)
            return fail(error,
                        "cache %s has %lld %s, but this --model takes %lld; run %s with the same --model",
                        cache_folder(cache), (long long)cached, sizes[i].what, (long long)sizes[i].needed,
                        sizes[i].tool);
    }
    return true;
}

void latent_to_transformer_scale(const Cache *cache, float *latent, int64_t count) {
    const json_t *settings = cache_settings(cache);
    float scale = (float)json_number_value(json_object_get(settings, CACHE_VAE_SCALING_FACTOR));
    float shift = (float)json_number_value(json_object_get(settings, CACHE_VAE_SHIFT_FACTOR));
    for (int64_t i = 0; i < count; i++)
        latent[i] = (latent[i] - shift) * scale;
}

bool read_encoded_text(Cache *cache, const TransformerConfig *config, const char *caption, void *text,
                       DType type, float *pooled, Error *error) {
    CacheTensor tensors[2];
    int count = 0;
    int64_t tokens = cache_setting_integer(cache, CACHE_TEXT_TOKENS);
    if (text)
        tensors[count++] = (CacheTensor){CACHE_TEXT, type, 2, {tokens, config->text_width}, text};
    if (pooled)
        tensors[count++] = (CacheTensor){CACHE_POOLED, DTYPE_F32, 1, {config->pooled_width}, pooled};
    return cache_read(cache, CACHE_TEXTS, cache_text_key(cache, caption), tensors, count, error);
}
