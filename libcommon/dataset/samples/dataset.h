// The sample list that one call of dit-bucket makes: a sample for each image at each resolution.
#pragma once

#include "dataset/files/image_list.h"
#include "dataset/samples/regularization.h"

// It points into the images and the previous list. The images' pool owns all that it allocates.
typedef struct {
    Sample *samples;             // the whole list
    const SubsetImage **origins; // for each sample; NULL for one that --append keeps
    int64_t count;
    int64_t added_count; // of samples with an origin, but for class copies
    int64_t surplus;     // regularisation samples that the balance dropped
    ImageList *images;
} Dataset;

// Gives a problem to each image that fits no bucket. `previous` is the cache's list, and may be empty. When
// appending, a sample that is already there keeps its position and takes the new caption and crop.
Dataset dataset_build(ImageList *images, const SampleList *previous, bool append, Balance balance);
