#include "flow/references.h"

#include "base/memory.h"
#include "flow/encoded.h"
#include "models/tokens.h"

_Static_assert((int)SAMPLE_MAX_REFERENCES <= (int)MAX_REFERENCES, "a pass must hold any sample's references");

ReferenceSizes reference_sizes_of(const Sample *sample) {
    ReferenceSizes sizes = {.count = sample->reference_count};
    for (int i = 0; i < sizes.count; i++) {
        sizes.sizes[i].width_px = sample->references[i].bucket_width;
        sizes.sizes[i].height_px = sample->references[i].bucket_height;
    }
    return sizes;
}

int64_t reference_offset(const TransformerConfig *config, const ReferenceSizes *sizes, int index) {
    ReferenceSizes earlier = *sizes;
    earlier.count = index;
    return reference_tokens(&earlier) * config->token_width;
}

int most_references_of(const Sample *samples, int64_t count) {
    int64_t most = 0;
    for (int64_t i = 0; i < count; i++)
        most = max_i64(most, samples[i].reference_count);
    return (int)most;
}

References references_create(const TransformerConfig *config, ReferenceSizes sizes) {
    return (References){sizes, NEW(float, reference_offset(config, &sizes, sizes.count))};
}

void references_release(References *references) {
    free(references->latents);
    *references = (References){0};
}

bool references_read(Cache *cache, const TransformerConfig *config, const Sample *sample, int variant,
                     float *latents, Error *error) {
    ReferenceSizes sizes = reference_sizes_of(sample);
    for (int i = 0; i < sizes.count; i++) {
        const Sample *reference = &sample->references[i];
        if (!read_latent(cache, config, reference, reference_variant(reference, variant), NULL,
                         latents + reference_offset(config, &sizes, i), error))
            return fail_within(error, "the reference %s", reference->path);
    }
    return true;
}

void references_pack(const TransformerConfig *config, PassShape shape, int64_t sample, const float *latents,
                     float *tokens) {
    const ReferenceSizes *sizes = &shape.references;
    for (int i = 0; i < sizes->count; i++) {
        PassShape own = {shape.batch, .width_px = sizes->sizes[i].width_px,
                         .height_px = sizes->sizes[i].height_px};
        int64_t offset = reference_offset(config, sizes, i);
        tokens_pack(config, own, sample, LATENT_TOKENS, latents + offset, tokens + offset * shape.batch);
    }
    for (int64_t row = reference_tokens(sizes); row < reference_rows(shape); row++)
        memset(tokens + (row * shape.batch + sample) * config->token_width, 0,
               (size_t)config->token_width * sizeof *tokens);
}

CacheTensor reference_tensor(const TransformerConfig *config, const ReferenceSizes *sizes, int index,
                             float *data) {
    int64_t rows = sizes->sizes[index].height_px / config->latent_px,
            cols = sizes->sizes[index].width_px / config->latent_px;
    CacheTensor tensor = {"", DTYPE_F32, 3, {config->latent_channels, rows, cols}, data};
    snprintf(tensor.name, sizeof tensor.name, "reference.%d", index);
    return tensor;
}
