#include "dataset/report.h"

#include "base/json.h"
#include "base/log.h"
#include "dataset/sample_report.h"
#include "image/image.h"

#include <inttypes.h>

enum { NAMES_SHOWN = 50 };

// Several subsets may leave a file out for one reason.
int64_t dataset_report_left_out(const ImageList *images) {
    HashMap said = {0};
    for (const SubsetImage *image = images->items; image < images->items + images->count; image++) {
        const FoundFile *file = &image->found;
        if (!file->problem)
            continue;
        char *line = string_format("left out %s: %s", file->shown, file->problem);
        if (hash_map_add(&said, hash_string(line), 0) == HASH_MAP_ABSENT) {
            log_warning("%s", line);
            log_record(
                json_pack("{s:o, s:o}", "path", json_text(file->shown), "skipped", json_text(file->problem)));
        }

        free(line);
    }
    int64_t count = said.count;
    hash_map_free(&said);
    return count;
}

enum { SAMPLE_CROPPED_HARD = 1, SAMPLE_UNMASKED = 2 };

// Each applies to the samples that have any of its notes.
static const struct {
    unsigned of_caption, of_image, of_sample;
    const char *what;
} warnings[] = {
    {.of_caption = CAPTION_LACKING,
     .what = "with a missing or empty caption will train on the empty prompt, or the trigger word alone"},
    {.of_caption = CAPTION_FILE_UNREAD,
     .what = "had a caption file of another extension, which was not read (see --caption-extension)"},
    {.of_caption = CAPTION_BARE_MARK,
     .what = "will have [trigger] in the caption as it is (see --trigger-word)"},
    {.of_caption = CAPTION_GARBLED,
     .what = "had a caption with a terminal's colour codes or a replacement character (U+FFFD) in it"},
    {.of_caption = CAPTION_CHOICES_DROPPED,
     .what = "had a wildcard with more choices than are cached (raise --caption-variants)"},
    {.of_caption = CAPTION_LINES_DROPPED,
     .what = "had a caption of several lines, of which only the first is used (see --caption-lines)"},
    {.of_caption = CAPTION_TWO_SOURCES,
     .what =
         "had a caption both in a file and in a table; the file's is used, unless --caption-column is given"},
    {.of_image = IMAGE_NOTE_TRANSPARENT, .what = "with transparency will be blended over white"},
    {.of_image = IMAGE_NOTE_CMYK, .what = "in CMYK will be converted to RGB, which shifts colours"},
    {.of_image = IMAGE_NOTE_BAD_PROFILE, .what = "with an unusable colour profile will be taken as sRGB"},
    {.of_sample = SAMPLE_UNMASKED, .what = "without a mask will count whole in the loss"},
    {.of_sample = SAMPLE_CROPPED_HARD, .what = "will lose over a quarter to cropping (see --preview)"},
};

static bool applies(int warning, const Dataset *dataset, int64_t index) {
    const Sample *sample = &dataset->samples[index];
    const SubsetImage *image = dataset->origins[index];
    unsigned of_sample =
        (sample_cropped_share(sample) > 0.25 ? SAMPLE_CROPPED_HARD : 0) |
        ((image->subset->mask_folder || image->subset->alpha_mask) && image->mask == NO_MASK ? SAMPLE_UNMASKED
                                                                                             : 0);
    return (image->caption.notes & warnings[warning].of_caption) ||
           (of_sample & warnings[warning].of_sample) ||
           (image_probe_facts(&dataset->images->probe, image->file)->notes & warnings[warning].of_image);
}

static void warn_of(const Dataset *dataset, int warning) {
    bool *counted = NEW(bool, dataset->images->probe.count);
    char *names = NULL;
    int64_t count = 0;
    for (int64_t i = 0; i < dataset->count; i++) {
        const SubsetImage *image = dataset->origins[i];
        if (!image || counted[image->file] || !applies(warning, dataset, i))
            continue;
        counted[image->file] = true;
        if (++count <= NAMES_SHOWN + 1)
            string_append(&names, "%s%s", count > 1 ? ", " : "",
                          count > NAMES_SHOWN ? "..." : image->found.shown);
    }
    if (count > 0)
        log_warning("%" PRId64 " image%s %s: %s", count, plural(count), warnings[warning].what, names);
    free(names);
    free(counted);
}

void dataset_warn(const Dataset *dataset) {
    for (int warning = 0; warning < COUNT_OF(warnings); warning++)
        warn_of(dataset, warning);
}

void dataset_report(const Dataset *dataset) {
    for (int64_t i = 0; log_is_json() && i < dataset->count; i++) {
        const Sample *sample = &dataset->samples[i];
        log_record(
            sample_to_json(sample, dataset->origins[i] ? dataset->origins[i]->found.shown : sample->path));
    }
    int64_t bucket_count;
    BucketCount *buckets = count_buckets(dataset->samples, dataset->count, &bucket_count);
    for (const BucketCount *bucket = buckets; bucket < buckets + bucket_count; bucket++)
        log_result(NULL, "%dx%d\t%" PRId64 " sample%s", bucket->width, bucket->height, bucket->samples,
                   plural(bucket->samples));
    free(buckets);
}
