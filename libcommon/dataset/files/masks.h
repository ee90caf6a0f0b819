// Which file in a --mask-dir is each image's mask.
#pragma once

#include "dataset/files/subset_image.h"

// What OneTrainer puts in place of an image's extension, to name its mask and its conditioning image.
#define MASK_LABEL "-masklabel.png"
#define CONDITION_LABEL "-condlabel.png"

typedef struct {
    FoundFiles found;
    bool holds_images; // some mask lies beside its image, as OneTrainer keeps them
} MaskFolder;

// `pool` owns the result. A missing folder gives an empty one, and masks_assign reports it.
MaskFolder mask_folder_scan(const char *folder, Pool *pool);

// Sets the `mask` of one subset's images, and adds those files to the probe. Fails if no image has one.
bool masks_assign(const MaskFolder *scanned, SubsetImage *images, int64_t count, ImageProbe *probe,
                  Error *error);
