#include "dataset/samples/class_copies.h"

#include "base/memory.h"

// After the id of the sample that is copied.
#define ID_SUFFIX "_class"

// It has no mask: the model is to stay as it was over the whole picture.
static Sample copy_of(Sample sample, const char *id, const char *const *captions) {
    sample.id = id;
    sample.captions = captions;
    sample.regularization = sample.class_copy = true;
    sample.loss_weight = 1;
    sample.mask_path = "";
    sample.mask_content = (Hash){0};
    return sample;
}

void class_copies_add(Dataset *dataset, const SampleList *previous) {
    AUTO_FREE_MAP HashMap old_copies = {0};
    for (int64_t i = 0; i < previous->count; i++)
        if (previous->samples[i].class_copy)
            hash_map_set(&old_copies, hash_string(previous->samples[i].id), i);
    for (int64_t i = 0, count = dataset->count; i < count; i++) {
        const Sample *sample = &dataset->samples[i];
        const SubsetImage *image = dataset->origins[i];
        if (sample->held_out || sample->regularization || (image && !image->caption.class_texts))
            continue;
        AUTO_FREE char *id = string_format("%s" ID_SUFFIX, sample->id);
        int64_t old = hash_map_get(&old_copies, hash_string(id));
        if (!image && old == HASH_MAP_ABSENT)
            continue;
        Sample copy = copy_of(*sample, pool_copy(&dataset->images->pool, id),
                              image ? (const char *const *)image->caption.class_texts
                                    : previous->samples[old].captions);
        copy.caption_count = image ? image->caption.count : previous->samples[old].caption_count;
        dataset->origins[dataset->count] = image;
        dataset->samples[dataset->count++] = copy;
    }
}
