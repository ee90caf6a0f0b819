#include "dataset/sample_report.h"

#include "base/json.h"
#include "base/memory.h"

static json_t *crop_to_json(const SampleVariant *variant) {
    return json_pack("[iiii]", variant->x, variant->y, variant->width, variant->height);
}

json_t *sample_to_json(const Sample *sample, const char *path) {
    json_auto_t *captions = json_array(), *variants = json_array();
    for (int i = 0; i < sample->caption_count; i++)
        json_array_append_new(captions, json_text(sample->captions[i]));
    for (int i = 0; i < sample->variant_count; i++)
        json_array_append_new(variants, json_pack("{s:o, s:b}", "crop", crop_to_json(&sample->variants[i]),
                                                  "flip", sample->variants[i].flip));
    json_t *record =
        json_pack("{s:o, s:o, s:i, s:i, s:o, s:[ii], s:o, s:i}", "id", json_text(sample->id), "path",
                  json_text(path), "width", sample->width, "height", sample->height, "crop",
                  crop_to_json(&sample->variants[0]), "bucket", sample->bucket_width, sample->bucket_height,
                  "caption", json_text(sample->captions[0]), "repeats", sample->repeats);
    if (sample->caption_count > 1)
        json_object_set(record, "captions", captions);
    if (sample->variant_count > 1)
        json_object_set(record, "variants", variants);
    if (sample->held_out)
        json_object_set_new(record, "held_out", json_true());
    if (sample->regularization)
        json_object_set_new(record, "regularization", json_true());
    if (sample->class_copy)
        json_object_set_new(record, "class_copy", json_true());
    if (sample_has_mask(sample))
        json_object_set_new(record, "mask", json_text(sample->mask_path));
    json_auto_t *references = json_array();
    for (int i = 0; i < sample->reference_count; i++)
        json_array_append_new(references, json_text(sample->references[i].path));
    if (sample->reference_count)
        json_object_set(record, "references", references);
    return record;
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
