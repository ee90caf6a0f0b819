// Warns of each of dit-bucket's options that had no effect on these images.
#include "dataset/report.h"

#include "base/log.h"
#include "base/memory.h"

static void warn_of_each(const Options *options, const char *const *names, const char *why) {
    for (; *names; names++)
        options_unused(options, *names, why);
}

// A limit never excludes the bucket that the resolution itself states.
static void warn_of_side_limits(const SubsetList *subsets, const Options *options) {
    for (const Subset *subset = subsets->items; subset < subsets->items + subsets->count; subset++) {
        const BucketRule *rule = &subset->buckets;
        for (int64_t i = 0; i < subset->resolutions.count; i++) {
            int64_t side = subset->resolutions.items[i];
            Rect base = bucket_base(rule, (int)side);
            int64_t shorter = min_i64(base.width, base.height), longer = max_i64(base.width, base.height);
            AUTO_FREE char *why = string_format("at resolution %lld, which is beyond it", (long long)side);
            if (rule->min_side_px > shorter)
                options_unused(options, "min-bucket-reso", why);
            if (rule->max_side_px && rule->max_side_px < longer && options_typed(options, "max-bucket-reso"))
                log_warning("--max-bucket-reso is under the resolution, and is raised to %lld",
                            (long long)longer);
        }
    }
}

void dataset_warn_of_unused_options(const Dataset *dataset, const SubsetList *subsets,
                                    const Options *options) {
    options_name_unused_in(options, subsets->options, subsets->count);
    warn_of_side_limits(subsets, options);
    bool any[2] = {0}, prompted[2] = {0}; // for the subject's images, and for regularisation images
    bool has_column = false, has_opacity = false, has_stepped_bucket = false, has_keep_separator = false;
    for (int64_t i = 0; i < dataset->count; i++) {
        const SubsetImage *image = dataset->origins[i];
        if (!image)
            continue;
        any[image->subset->regularization] = true;
        prompted[image->subset->regularization] |= !(image->caption.notes & CAPTION_OWN);
        has_column |= image->caption.notes & CAPTION_FROM_COLUMN;
        has_keep_separator |= image->caption.notes & CAPTION_KEEP_SEPARATOR;
        has_opacity |= image->mask == image->file;
        const Sample *sample = &dataset->samples[i];
        Rect base = bucket_base(&image->subset->buckets, sample->resolution);
        has_stepped_bucket |= image->subset->buckets.enabled || sample->bucket_width != base.width ||
                              sample->bucket_height != base.height;
    }
    if (!any[false])
        warn_of_each(options,
                     (const char *[]){"repeats", "validation-split", "mask-dir", "alpha-mask",
                                      "reference-dir", "instance-prompt", "trigger-word", "preserve-class",
                                      "metadata-file", NULL},
                     "on regularisation images");
    if (!any[true])
        warn_of_each(options, (const char *[]){"class-prompt", "num-class-images", "reg-balance", NULL},
                     "without --reg-data-dir");
    if (!prompted[false])
        options_unused(options, "instance-prompt", "where every image has a caption of its own");
    if (!prompted[true])
        options_unused(options, "class-prompt", "where every regularisation image has a caption of its own");
    if (!has_column)
        options_unused(options, "caption-column", "where no caption comes from a table or a .json file");
    if (!has_keep_separator)
        options_unused(options, "keep-tokens-separator", "where no caption has it");
    if (!has_stepped_bucket)
        options_unused(options, "bucket-reso-steps", "without --enable-bucket, where no image is too small");
    if (!has_opacity)
        options_unused(options, "alpha-mask", "where every image is opaque or has a mask of its own");
}
