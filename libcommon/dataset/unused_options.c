// Names each of dit-bucket's options that had no effect on these images.
#include "dataset/samples/dataset.h"

#include "base/log.h"
#include "base/memory.h"

typedef struct {
    bool any[2], prompted[2]; // for the subject's images, and for regularisation images
    bool has_column, has_opacity, has_stepped_bucket;
} Findings;

static Findings find_uses(const Dataset *dataset) {
    Findings found = {0};
    for (int64_t i = 0; i < dataset->count; i++) {
        const Entry *entry = dataset->origins[i];
        if (!entry)
            continue;
        found.any[entry->subset->regularization] = true;
        found.prompted[entry->subset->regularization] |= !(entry->caption.notes & CAPTION_OWN);
        found.has_column |= entry->caption.notes & CAPTION_FROM_COLUMN;
        found.has_opacity |= entry->mask == entry->file;
        const Sample *sample = &dataset->samples[i];
        const ShapeRule *shapes = &entry->subset->shapes;
        found.has_stepped_bucket |=
            shapes->enable_buckets ||
            sample->bucket_width != (shapes->base_width ? shapes->base_width : sample->resolution) ||
            sample->bucket_height != (shapes->base_width ? shapes->base_height : sample->resolution);
    }
    return found;
}

static void name_unused_among(const Options *options, const char *const *names, const char *why) {
    for (; *names; names++)
        options_unused(options, *names, why);
}

// A limit never excludes the bucket that the resolution itself states.
static void name_unused_limits(const SubsetList *subsets, const Options *options) {
    for (const Subset *subset = subsets->items; subset < subsets->items + subsets->count; subset++) {
        const ShapeRule *shapes = &subset->shapes;
        for (int64_t i = 0; i < shapes->resolutions.count; i++) {
            int64_t side = shapes->resolutions.items[i];
            int64_t shorter = shapes->base_width ? min_i64(shapes->base_width, shapes->base_height) : side,
                    longer = shapes->base_width ? max_i64(shapes->base_width, shapes->base_height) : side;
            char *why = string_format("at resolution %lld, which is beyond it", (long long)side);
            if (shapes->min_side_px > shorter)
                options_unused(options, "min-bucket-reso", why);
            if (shapes->max_side_px && shapes->max_side_px < longer &&
                options_typed(options, "max-bucket-reso"))
                log_warning("--max-bucket-reso is under the resolution, and is raised to %lld",
                            (long long)longer);
            free(why);
        }
    }
}

void dataset_name_unused(const Dataset *dataset, const SubsetList *subsets, const Options *options) {
    options_name_unused_in(options, subsets->settled, subsets->count);
    name_unused_limits(subsets, options);
    Findings found = find_uses(dataset);
    if (!found.any[false])
        name_unused_among(options,
                          (const char *[]){"repeats", "validation-split", "mask-dir", "alpha-mask",
                                           "instance-prompt", "trigger-word", "metadata-file", NULL},
                          "on regularisation images");
    if (!found.any[true])
        name_unused_among(options, (const char *[]){"class-prompt", "num-class-images", "reg-balance", NULL},
                          "without --reg-data-dir");
    if (!found.prompted[false])
        options_unused(options, "instance-prompt", "where every image has a caption of its own");
    if (!found.prompted[true])
        options_unused(options, "class-prompt", "where every regularisation image has a caption of its own");
    if (!found.has_column)
        options_unused(options, "caption-column", "where no caption comes from a table or a .json file");
    if (!found.has_stepped_bucket)
        options_unused(options, "bucket-reso-steps", "without --enable-bucket, where no image is too small");
    if (!found.has_opacity)
        options_unused(options, "alpha-mask", "where every image is opaque or has a mask of its own");
}
