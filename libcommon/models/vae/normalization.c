#include "models/vae/normalization.h"

#include "base/memory.h"
#include "cache-format/cache.h"

#include <math.h>

static bool read_vector(const TensorFiles *files, const char *name, int64_t count, float *values,
                        Error *error) {
    const TensorInfo *tensor;
    return tensor_files_require(files, name, 1, &count, &tensor, error) &&
           tensor_read(tensor, 0, count, values, DTYPE_F32, error);
}

bool latent_norm_read_statistics(LatentNorm *norm, const TensorFiles *files, Error *error) {
    if (!norm->is_batch_norm)
        return true;
    if (!(read_vector(files, "bn.running_mean", norm->features, norm->means, error) &&
          read_vector(files, "bn.running_var", norm->features, norm->deviations, error)))
        return false;
    for (int64_t i = 0; i < norm->features; i++) {
        norm->deviations[i] = sqrtf(norm->deviations[i] + (float)norm->epsilon);
        if (!isfinite(norm->means[i]) || !isnormal(norm->deviations[i]))
            return fail(error, "%s: bn.running_mean or bn.running_var is damaged; download it again",
                        tensor_files_label(files));
    }
    return true;
}

// Null removes what another VAE left in the cache.
static json_t *list_of(const float *values, int64_t count) {
    json_t *list = count ? json_array() : json_null();
    for (int64_t i = 0; i < count; i++)
        json_array_append_new(list, json_real(values[i]));
    return list;
}

void latent_norm_store(const LatentNorm *norm, json_t *settings) {
    json_object_set_new(settings, CACHE_VAE_SCALING_FACTOR, json_real(norm->scale));
    json_object_set_new(settings, CACHE_VAE_SHIFT_FACTOR, json_real(norm->shift));
    json_object_set_new(settings, CACHE_VAE_FEATURE_MEAN, list_of(norm->means, norm->features));
    json_object_set_new(settings, CACHE_VAE_FEATURE_STD, list_of(norm->deviations, norm->features));
}

LatentNorm latent_norm_recall(const json_t *settings) {
    const json_t *means = json_object_get(settings, CACHE_VAE_FEATURE_MEAN);
    const json_t *deviations = json_object_get(settings, CACHE_VAE_FEATURE_STD);
    LatentNorm norm = {json_get_number(settings, CACHE_VAE_SCALING_FACTOR),
                       json_get_number(settings, CACHE_VAE_SHIFT_FACTOR),
                       .features = min_i64((int64_t)json_array_size(means), MAX_NORMALIZED_FEATURES)};
    for (int64_t i = 0; i < norm.features; i++) {
        norm.means[i] = (float)json_number_value(json_array_get(means, (size_t)i));
        norm.deviations[i] = (float)json_number_value(json_array_get(deviations, (size_t)i));
    }
    return norm;
}

// Of element `i` of a latent.
static int64_t feature_of(int64_t i, int64_t rows, int64_t cols) {
    return (i / (rows * cols) * PATCH + i / cols % PATCH) * PATCH + i % PATCH;
}

void latent_normalize(const LatentNorm *norm, float *latent, int64_t channels, int64_t rows, int64_t cols) {
    for (int64_t i = 0; i < channels * rows * cols; i++)
        latent[i] = (latent[i] - (float)norm->shift) * (float)norm->scale;
    for (int64_t i = 0; norm->features && i < channels * rows * cols; i++) {
        int64_t feature = feature_of(i, rows, cols) % norm->features;
        latent[i] = (latent[i] - norm->means[feature]) / norm->deviations[feature];
    }
}

void latent_denormalize(const LatentNorm *norm, float *latent, int64_t channels, int64_t rows, int64_t cols) {
    for (int64_t i = 0; norm->features && i < channels * rows * cols; i++) {
        int64_t feature = feature_of(i, rows, cols) % norm->features;
        latent[i] = latent[i] * norm->deviations[feature] + norm->means[feature];
    }
    for (int64_t i = 0; i < channels * rows * cols; i++)
        latent[i] = latent[i] / (float)norm->scale + (float)norm->shift;
}
