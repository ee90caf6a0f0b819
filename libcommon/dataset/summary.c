// The closing summary of dit-bucket.
#include "dataset/report.h"

#include "base/log.h"
#include "base/words.h"
#include "dataset/files/masks.h"
#include "dataset/sample_report.h"

#include <inttypes.h>
#include <math.h>

enum { BARS_SHOWN = 16, COPIES_NAMED = 10 };

// Returns the number of buckets.
static int64_t note_histogram(const Dataset *dataset) {
    static const char bar[] = "########################################";
    int64_t count, rest = 0;
    BucketCount *buckets = count_buckets(dataset->samples, dataset->count, &count);
    for (int64_t i = 0; i < count; i++) {
        if (i < BARS_SHOWN)
            log_note("%5dx%-5d %7" PRId64 " %.*s", buckets[i].width, buckets[i].height, buckets[i].samples,
                     (int)divide_up(buckets[i].samples * (int64_t)(sizeof bar - 1), buckets[0].samples), bar);
        else
            rest += buckets[i].samples;
    }
    if (rest > 0)
        log_note("%11s %7" PRId64, "others", rest);
    free(buckets);
    return count;
}

static void note_sizes(const Dataset *dataset) {
    double total = 0, most = 0;
    int64_t small = 0, enlarged = 0;
    for (const Sample *sample = dataset->samples; sample < dataset->samples + dataset->count; sample++) {
        total += sample_cropped_share(sample);
        most = fmax(most, sample_cropped_share(sample));
        int64_t full_area = (int64_t)sample->resolution * sample->resolution;
        small += (int64_t)sample->bucket_width * sample->bucket_height * 4 < full_area * 3 &&
                 (int64_t)sample->width * sample->height < full_area;
        enlarged += sample->variants[0].width < sample->bucket_width;
    }
    log_note("cropped: %.1f%% of an image on average, and %.1f%% at most",
             100 * total / (double)dataset->count, 100 * most);
    log_note("small images: %" PRId64 " sample%s went to a bucket well under --resolution, and %" PRId64
             " will be enlarged%s",
             small, plural(small), enlarged, small > 0 ? "; --upscale enlarges small images" : "");
}

// The images that gave samples in this call, one for each file. The caller frees the array.
static const SubsetImage **distinct_images(const Dataset *dataset, int64_t *count) {
    const SubsetImage **images = NEW(const SubsetImage *, dataset->count);
    bool *seen = NEW(bool, dataset->images->probe.count);
    *count = 0;
    for (int64_t i = 0; i < dataset->count; i++) {
        const SubsetImage *image = dataset->origins[i];
        if (image && !seen[image->file]) {
            seen[image->file] = true;
            images[(*count)++] = image;
        }
    }
    free(seen);
    return images;
}

static void note_duplicates(const ImageProbe *probe, const SubsetImage **images, int64_t count) {
    HashMap firsts = {0}; // by content
    char *names = string_copy("");
    int64_t copies = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t first = hash_map_add(&firsts, image_probe_facts(probe, images[i]->file)->content, i);
        if (first != HASH_MAP_ABSENT && copies++ < COPIES_NAMED)
            string_append(&names, "%s%s is a copy of %s",
                          names[0] ? ", " : ", which train as well: ", images[i]->found.shown,
                          images[first]->found.shown);
    }
    log_note("duplicates: %" PRId64 "%s%s", copies, names, copies > COPIES_NAMED ? ", ..." : "");
    free(names);
    hash_map_free(&firsts);
}

static void note_captions(const SubsetImage **images, int64_t count) {
    int64_t lacking = 0, prompted = 0;
    for (int64_t i = 0; i < count; i++) {
        lacking += (images[i]->caption.notes & CAPTION_LACKING) != 0;
        prompted += !(images[i]->caption.notes & (CAPTION_LACKING | CAPTION_OWN));
    }
    log_note("missing captions: %" PRId64 "; captions of their own: %" PRId64
             "; from a prompt or a folder's name: %" PRId64,
             lacking, count - lacking - prompted, prompted);
}

static void note_epoch(const Dataset *dataset) {
    int64_t in_epoch[2] = {0}, held_out = 0, masked = 0, unused = 0;
    for (const Sample *sample = dataset->samples; sample < dataset->samples + dataset->count; sample++) {
        held_out += sample->held_out;
        masked += sample_has_mask(sample);
        in_epoch[sample->regularization] += sample_times_in_epoch(sample);
    }
    log_note("an epoch has %" PRId64 " samples with repeats, %" PRId64
             " of them for regularisation; held out: %" PRId64 "; masked: %" PRId64,
             in_epoch[false] + in_epoch[true], in_epoch[true], held_out, masked);
    for (const SubsetImage *image = dataset->images->items;
         image < dataset->images->items + dataset->images->count; image++)
        unused += image->unused && !image->found.problem;
    if (unused > 0)
        log_warning("%" PRId64
                    " image%s unused: not in the table, past the most that was asked for, or with 0 repeats",
                    unused, unused == 1 ? " is" : "s are");
    if (dataset->surplus > 0)
        log_warning("regularisation samples beyond the number of the others are unused: %" PRId64
                    "; raise the repeats, or give --reg-balance both",
                    dataset->surplus);
}

static void note_label_files(const ImageList *images) {
    if (images->label_files.count == 0)
        return;
    char *remedy = string_copy("");
    if (images->unused_mask_source) {
        char *folder = shell_word(images->unused_mask_source);
        string_append(&remedy, "; --mask-dir %s uses the masks", folder);
        free(folder);
    }
    log_note("OneTrainer's masks (NAME" MASK_LABEL
             ") and conditioning images, which are not samples: %" PRId64 "%s",
             images->label_files.count, remedy);
    free(remedy);
}

void dataset_summarize(const Dataset *dataset, int64_t left_out) {
    int64_t buckets = note_histogram(dataset), count;
    const SubsetImage **images = distinct_images(dataset, &count);
    note_sizes(dataset);
    note_duplicates(&dataset->images->probe, images, count);
    note_captions(images, count);
    note_label_files(dataset->images);
    note_epoch(dataset);
    log_note("found %" PRId64 " image%s and left out %" PRId64 ", after reading %" PRId64
             " new or changed; the cache lists %" PRId64 " sample%s in %" PRId64 " bucket%s",
             count, plural(count), left_out, dataset->images->probe.decoded, dataset->count,
             plural(dataset->count), buckets, plural(buckets));
    free((void *)images);
}
