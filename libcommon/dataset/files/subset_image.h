// An image file as one subset uses it. The stages from the scan to the captions each fill in a part.
#pragma once

#include "cache-format/samples.h"
#include "dataset/captions/caption.h"
#include "dataset/files/image_probe.h"

enum { NO_MASK = -1 };

typedef struct {
    FoundFile found; // with a `problem`, the image is left out
    const Subset *subset;
    int64_t file, mask;     // indices into the ImageProbe; they are equal if the image's opacity is its mask
    const FileFacts *facts; // of `file`, once it is probed
    int64_t references[SAMPLE_MAX_REFERENCES]; // indices into the ImageProbe too
    int reference_count;
    bool has_reference_gap; // a folder has none for it, and a later one has
    int repeats;
    const char *folder_caption; // from the name of a kohya folder; or NULL
    Caption caption;
    bool unused; // nothing is wrong with it, but a setting skips it
} SubsetImage;

static inline bool subset_image_is_used(const SubsetImage *image) {
    return !image->found.problem && !image->unused;
}

// kohya_folders.c: sets the repeats and `folder_caption` of one subset's images. `pool` owns the captions.
void kohya_folders_apply(SubsetImage *images, int64_t count, Pool *pool);
