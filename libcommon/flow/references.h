// The pictures that an editing model is shown beside the one that it makes, on their way from the cache to a
// pass.
#pragma once

#include "cache-format/samples.h"
#include "models/transformer.h"

typedef struct {
    ReferenceSizes sizes;
    float *latents; // each [C, rows, cols] in the transformer's scale, one after another
} References;

ReferenceSizes reference_sizes_of(const Sample *sample);
// Where reference `index` starts among the latents; for their count, the values in all.
int64_t reference_offset(const TransformerConfig *config, const ReferenceSizes *sizes, int index);

// The most that one of these samples has.
int most_references_of(const Sample *samples, int64_t count);

// Zeros, for the caller to fill.
References references_create(const TransformerConfig *config, ReferenceSizes sizes);
void references_release(References *references); // accepts a zeroed one

// The modes of the VAE's distributions for the sample's references, as they go with this variant of it.
bool references_read(Cache *cache, const TransformerConfig *config, const Sample *sample, int variant,
                     float *latents, Error *error);

// Writes one sample's rows of the input "references", with their padding.
void references_pack(const TransformerConfig *config, PassShape shape, int64_t sample, const float *latents,
                     float *tokens);

// For a dump: "reference.0" and so on, with the shape of one sample's.
CacheTensor reference_tensor(const TransformerConfig *config, const ReferenceSizes *sizes, int index,
                             float *data);
