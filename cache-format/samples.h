// The sample list: what dit-bucket found, and all that an encoder needs to make each sample's records.
// A stored list never changes, and is named by a hash of what training sees. Paths and sample ids are not in
// that hash, so a run can go on after its images or its cache have moved.
#pragma once

#include "cache-format/cache.h"

// The last step of decoding that an image needs. It is part of a latent's key, so a new step gets a new
// number, and the images that do not need it keep their latents.
enum { PIPELINE_PLAIN = 1, PIPELINE_COLOUR_PROFILE = 2, PIPELINE_TEXT_ORIENTATION = 3 };

// One way to cut the image. Each has its own latent. It is stored as it is, so the layout is FORMAT.md's.
typedef struct {
    int32_t x, y, width, height; // in the image's pixels after it is turned upright
    int32_t flip;                // 1 for a left-to-right mirror
    int32_t pipeline;            // PIPELINE_...
} SampleVariant;

typedef struct Sample Sample;
struct Sample {
    const char *id;   // unique in the list, and safe as a file name
    const char *path; // absolute, on the machine that ran dit-bucket
    Hash content;     // of the file's bytes
    int width, height;
    int resolution;
    int bucket_width, bucket_height;
    int repeats; // times in an epoch, at least 1
    float loss_weight;
    bool held_out;
    bool regularization;
    // A regularisation sample that shows the subject under its class's name. Its target must be the base
    // model's prediction: trained on its own pixels, it would teach the class the subject.
    bool class_copy;
    const char *mask_path; // "" for no mask
    Hash mask_content;
    int variant_count, caption_count; // each at least 1
    const SampleVariant *variants;
    const char *const *captions; // UTF-8; "" is the empty prompt
    // The pictures that an editing model is shown beside this one, in order. Of each, only the path, content,
    // sizes and variants are set. It has a variant for each of this sample's, or one for all of them.
    int reference_count;
    const Sample *references;
};

enum { SAMPLE_MAX_REFERENCES = 8 };

// The variant of a reference that goes with this variant of its sample.
static inline int reference_variant(const Sample *reference, int variant) {
    return reference->variant_count > 1 ? variant : 0;
}

static inline bool sample_has_mask(const Sample *sample) {
    return !hash_equal(sample->mask_content, (Hash){0});
}

static inline int sample_times_in_epoch(const Sample *sample) {
    return sample->held_out ? 0 : sample->repeats;
}

typedef struct {
    Hash id;
    int64_t count; // at least 1
    Sample *samples;
    struct SampleStorage *storage; // what the samples point into
} SampleList;

// Loads the list named `id`, or the current one for NULL. The list outlives the cache.
bool cache_load_samples(Cache *cache, const Hash *id, SampleList *list, Error *error);

// Accepts a zeroed list, and one whose loading failed.
void sample_list_free(SampleList *list);

// The current list's id. `found` is false in a cache that has no list yet.
bool cache_current_list(Cache *cache, Hash *id, bool *found, Error *error);

// Stores a list and makes it current, with its resolutions, in one transaction. Earlier lists stay. Given
// `extends`, it fails with "try again" unless that list is still the current one (all zeros for none).
bool cache_store_samples(Cache *cache, const Sample *samples, int64_t count, const Hash *extends,
                         Error *error);
