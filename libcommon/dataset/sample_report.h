// How samples are shown, by dit-bucket and by dit-cache.
#pragma once

#include "cache-format/samples.h"

// A new object: id, path, width, height, crop, bucket, caption and repeats; and where they apply,
// captions, variants, held_out, regularization, class_copy, mask and references.
json_t *sample_to_json(const Sample *sample, const char *path);

typedef struct {
    int width, height;
    int64_t samples;
} BucketCount;

// Each bucket in use, the fullest first. The caller frees the array.
BucketCount *count_buckets(const Sample *samples, int64_t sample_count, int64_t *bucket_count);

// "s", unless the count is 1.
static inline const char *plural(int64_t count) {
    return count == 1 ? "" : "s";
}
