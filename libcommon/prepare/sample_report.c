#include "prepare/sample_report.h"

#include "base/json.h"
#include "base/memory.h"

json_t *sample_to_json(const Sample *sample, const char *path) {
    const SampleVariant *crop = &sample->variants[0];
    return json_pack("{s:o, s:o, s:i, s:i, s:[iiii], s:[ii], s:o, s:i}", "id", json_text(sample->id), "path",
                     json_text(path), "width", sample->width, "height", sample->height, "crop", crop->x,
                     crop->y, crop->width, crop->height, "bucket", sample->bucket_width,
                     sample->bucket_height, "caption", json_text(sample->captions[0]), "repeats",
                     sample->repeats);
}

static int compare_buckets(const void *left, const void *right) {
    const BucketCount *a = left, *b = right;
    if (a->samples != b->samples)
        return a->samples > b->samples ? -1 : 1;
    return a->width != b->width ? b->width - a->width : b->height - a->height;
}

BucketCount *count_buckets(const Sample *samples, int64_t sample_count, int64_t *bucket_count) {
    BucketCount *buckets = NULL;
    int64_t count = 0;
    for (const Sample *sample = samples; sample < samples + sample_count; sample++) {
        int64_t at = 0;
        while (at < count &&
               (buckets[at].width != sample->bucket_width || buckets[at].height != sample->bucket_height))
            at++;
        if (at == count)
            APPEND(buckets, count, (BucketCount){sample->bucket_width, sample->bucket_height, 0});
        buckets[at].samples++;
    }
    if (count > 0)
        qsort(buckets, (size_t)count, sizeof *buckets, compare_buckets);
    *bucket_count = count;
    return buckets;
}
