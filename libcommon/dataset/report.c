#include "dataset/samples/dataset.h"

#include "base/json.h"
#include "base/log.h"
#include "dataset/sample_report.h"
#include "image/image.h"

#include <inttypes.h>

enum { NAMES_SHOWN = 50 };

// Several subsets may leave a file out for one reason.
int64_t dataset_report_left_out(const Entries *entries) {
    json_t *said = json_object();
    for (const Entry *entry = entries->items; entry < entries->items + entries->count; entry++) {
        const FoundFile *file = &entry->found;
        if (!file->problem)
            continue;
        char *line = string_format("left out %s: %s", file->shown, file->problem);
        if (!json_object_get(said, line)) {
            log_warning("%s", line);
            log_record(
                json_pack("{s:o, s:o}", "path", json_text(file->shown), "skipped", json_text(file->problem)));
        }
        json_object_set_new_nocheck(said, line, json_true());
        free(line);
    }
    int64_t count = (int64_t)json_object_size(said);
    json_decref(said);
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
    const Entry *entry = dataset->origins[index];
    unsigned of_sample =
        (sample_cropped_share(sample) > 0.25 ? SAMPLE_CROPPED_HARD : 0) |
        ((entry->subset->mask_folder || entry->subset->alpha_mask) && entry->mask == NO_MASK ? SAMPLE_UNMASKED
                                                                                             : 0);
    return (entry->caption.notes & warnings[warning].of_caption) ||
           (of_sample & warnings[warning].of_sample) ||
           (entry_facts(dataset->entries, entry)->notes & warnings[warning].of_image);
}

static void warn_of(const Dataset *dataset, int warning) {
    bool *counted = NEW(bool, dataset->entries->survey.count);
    char *names = NULL;
    int64_t count = 0;
    for (int64_t i = 0; i < dataset->count; i++) {
        const Entry *entry = dataset->origins[i];
        if (!entry || counted[entry->file] || !applies(warning, dataset, i))
            continue;
        counted[entry->file] = true;
        if (++count <= NAMES_SHOWN + 1)
            string_append(&names, "%s%s", count > 1 ? ", " : "",
                          count > NAMES_SHOWN ? "..." : entry->found.shown);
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
