#include "dataset/reference_report.h"

#include "base/log.h"
#include "base/memory.h"
#include "dataset/image_warnings.h"
#include "dataset/sample_report.h"
#include "dataset/samples/reference_cuts.h"

#include <inttypes.h>

enum {
    UNPAIRED = 1,
    PARTLY_PAIRED = 1 << 1,
    MOVED_UP = 1 << 2,
    NEARLY_ALIGNED = 1 << 3,
    FLIPPED_ALONE = 1 << 4,
    ENLARGED = 1 << 5,
    TRANSPARENT = 1 << 6,
    SEEN_IN_TRAINING = 1 << 7
};

static const ImageWarning warnings[] = {
    {UNPAIRED, "without a reference will train on the caption alone"},
    {PARTLY_PAIRED, "without a reference in every --reference-dir will train with fewer"},
    {MOVED_UP, "without a reference in an earlier --reference-dir will have a later one in its place"},
    {NEARLY_ALIGNED,
     "will not line up with a reference whose aspect ratio is 2 to 10% off; if it shows the same "
     "scene, crop the two alike"},
    {FLIPPED_ALONE, "will be mirrored while a reference of another shape is not (see --random-flip)"},
    {ENLARGED, "will have a reference enlarged to over twice its size"},
    {TRANSPARENT, "will have a reference's transparency blended over white"},
    {SEEN_IN_TRAINING, "held out will be tried on references that other pairs train on"},
};

// `trained` is a set of the contents of the trained pairs' references.
static unsigned notes_of(const Sample *sample, const SubsetImage *image, const ImageProbe *probe,
                         const HashMap *trained) {
    unsigned notes = image->has_reference_gap                                            ? MOVED_UP
                     : sample->reference_count >= image->subset->reference_folders.count ? 0
                     : sample->reference_count                                           ? PARTLY_PAIRED
                                                                                         : UNPAIRED;
    int seen = 0;
    for (int i = 0; i < sample->reference_count; i++) {
        const Sample *reference = &sample->references[i];
        if (!reference_is_aligned(sample, reference))
            notes |= (reference_skew(sample, reference) <= 0.1 ? NEARLY_ALIGNED : 0) |
                     (image->subset->crops.flip ? FLIPPED_ALONE : 0);
        // Where the image is enlarged as much, that was asked for.
        if (reference->bucket_width > 2 * reference->variants[0].width &&
            sample->bucket_width <= 2 * sample->variants[0].width)
            notes |= ENLARGED;
        if (image_probe_facts(probe, image->references[i])->notes & IMAGE_NOTE_TRANSPARENT)
            notes |= TRANSPARENT;
        seen += hash_map_has(trained, reference->content);
    }
    return notes | (sample->held_out && seen && seen == sample->reference_count ? SEEN_IN_TRAINING : 0);
}

static void warn_of_unpaired_references(const Dataset *dataset) {
    AUTO_FREE_MAP HashMap used = {0}; // by the samples that --append keeps too
    for (const Sample *sample = dataset->samples; sample < dataset->samples + dataset->count; sample++)
        for (int i = 0; i < sample->reference_count; i++)
            hash_map_set(&used, hash_string(sample->references[i].path), 0);
    const ReferenceFolders *folders = &dataset->images->references;
    AUTO_FREE char *names = NULL;
    int64_t count = 0;
    for (const ReferenceFolder *folder = folders->items; folder < folders->items + folders->count; folder++)
        for (const struct ReferenceFile *file = folder->files; file < folder->files + folder->count; file++)
            if (!file->is_paired && !hash_map_has(&used, hash_string(file->found.path)) &&
                ++count <= NAMES_SHOWN + 1)
                string_join(&names, ", ", count > NAMES_SHOWN ? "..." : file->found.shown);
    if (count > 0)
        log_warning("%" PRId64 " reference%s without an image will not be used: %s", count, plural(count),
                    names);
}

void dataset_warn_of_references(const Dataset *dataset) {
    AUTO_FREE_MAP HashMap trained = {0};
    for (const Sample *sample = dataset->samples; sample < dataset->samples + dataset->count; sample++)
        for (int i = 0; !sample->held_out && i < sample->reference_count; i++)
            hash_map_set(&trained, sample->references[i].content, 0);
    AUTO_FREE unsigned *notes = NEW(unsigned, dataset->count);
    for (int64_t i = 0; i < dataset->count; i++)
        if (dataset->origins[i])
            notes[i] = notes_of(&dataset->samples[i], dataset->origins[i], &dataset->images->probe, &trained);
    warn_of_images(dataset, notes, warnings, COUNT_OF(warnings));
    warn_of_unpaired_references(dataset);
}

void dataset_note_references(const Dataset *dataset) {
    int64_t count = 0, paired = 0, all = 0, aligned = 0;
    for (const Sample *sample = dataset->samples; sample < dataset->samples + dataset->count; sample++) {
        if (sample->class_copy)
            continue;
        count++;
        paired += sample->reference_count > 0;
        all += sample->reference_count;
        for (int i = 0; i < sample->reference_count; i++)
            aligned += reference_is_aligned(sample, &sample->references[i]);
    }
    if (paired > 0)
        log_note("samples with references: %" PRId64 " of %" PRId64
                 "; references that take their image's crop: %" PRId64
                 "; of another shape, kept whole: %" PRId64,
                 paired, count, aligned, all - aligned);
}
