#include "prepare/dataset.h"

#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "prepare/sample_report.h"

#include <inttypes.h>

enum { NAMES_SHOWN = 20 };

int64_t dataset_report_left_out(const Survey *survey) {
    int64_t count = 0;
    for (int64_t i = 0; i < survey->found.count; i++) {
        const FoundFile *file = &survey->found.files[i];
        if (!file->problem)
            continue;
        log_warning("left out %s: %s", file->shown, file->problem);
        log_record(
            json_pack("{s:o, s:o}", "path", json_text(file->shown), "skipped", json_text(file->problem)));
        count++;
    }
    return count;
}

typedef bool (*SampleTest)(const NewSample *sample, const Survey *survey);

static bool lacks_caption(const NewSample *sample, const Survey *survey) {
    return survey->captions[sample->file].lacking;
}

static bool has_guessed_caption(const NewSample *sample, const Survey *survey) {
    return survey->captions[sample->file].guessed;
}

static bool is_transparent(const NewSample *sample, const Survey *survey) {
    return survey->known[sample->file].facts.notes & IMAGE_NOTE_TRANSPARENT;
}

static bool is_cmyk(const NewSample *sample, const Survey *survey) {
    return survey->known[sample->file].facts.notes & IMAGE_NOTE_CMYK;
}

static bool is_cropped_hard(const NewSample *sample, const Survey *survey) {
    const FileFacts *facts = &survey->known[sample->file].facts;
    Rect crop = sample->placement.crop;
    return (int64_t)crop.width * crop.height * 4 < (int64_t)facts->width * facts->height * 3;
}

static void warn_of(const Dataset *dataset, const Survey *survey, SampleTest test, const char *what) {
    char *names = string_format("%s", "");
    int64_t count = 0, last_file = -1;
    for (const NewSample *sample = dataset->added; sample < dataset->added + dataset->added_count; sample++) {
        if (sample->file == last_file || !test(sample, survey))
            continue;
        last_file = sample->file;
        if (++count > NAMES_SHOWN + 1)
            continue;
        char *longer = string_format("%s%s%s", names, count > 1 ? ", " : "",
                                     count > NAMES_SHOWN ? "..." : survey->found.files[sample->file].shown);
        free(names);
        names = longer;
    }
    if (count > 0)
        log_warning("%" PRId64 " image%s %s: %s", count, plural(count), what, names);
    free(names);
}

void dataset_warn(const Dataset *dataset, const Survey *survey) {
    warn_of(dataset, survey, lacks_caption,
            "with a missing or empty caption will train on the empty prompt, or the trigger word alone");
    warn_of(dataset, survey, has_guessed_caption, "had a caption that is not UTF-8, read as Windows-1252");
    warn_of(dataset, survey, is_transparent, "with transparency will be blended over white");
    warn_of(dataset, survey, is_cmyk, "in CMYK will be converted to RGB, which shifts colours");
    warn_of(dataset, survey, is_cropped_hard, "will lose over a quarter to cropping (see --preview)");
}

static void note_small_images(const Dataset *dataset) {
    int64_t count = 0;
    for (const NewSample *sample = dataset->added; sample < dataset->added + dataset->added_count; sample++)
        count += (int64_t)sample->placement.width * sample->placement.height * 4 <
                 (int64_t)sample->resolution * sample->resolution * 3;
    if (count > 0)
        log_note("%" PRId64
                 " sample%s went to a bucket well under --resolution; --upscale enlarges small images",
                 count, plural(count));
}

void dataset_report(const Dataset *dataset, const Survey *survey, int64_t left_out) {
    for (int64_t i = 0; log_is_json() && i < dataset->count; i++)
        log_record(sample_to_json(&dataset->samples[i], dataset->shown_paths[i]));
    int64_t bucket_count, pictures = 0;
    BucketCount *buckets = count_buckets(dataset->samples, dataset->count, &bucket_count);
    for (const BucketCount *bucket = buckets; bucket < buckets + bucket_count; bucket++)
        log_result(NULL, "%dx%d\t%" PRId64 " sample%s", bucket->width, bucket->height, bucket->samples,
                   plural(bucket->samples));
    free(buckets);
    note_small_images(dataset);
    for (int64_t i = 0; i < survey->found.count; i++)
        pictures += survey->is_picture[i];
    log_note("found %" PRId64 " image%s and left out %" PRId64 ", after reading %" PRId64
             " new or changed; the cache lists %" PRId64 " sample%s in %" PRId64 " bucket%s",
             pictures, plural(pictures), left_out, survey->decoded, dataset->count, plural(dataset->count),
             bucket_count, plural(bucket_count));
}
