// What dit-bucket makes from the added samples' pixels, on all cores: previews and loss masks.
#pragma once

#include "dataset/samples/dataset.h"

// Writes ID.png for each added sample, ID.N.png for its further variants, ID.mask.png and ID.reference0.png.
// It writes none if one would replace an input or a file that is no preview.
bool dataset_write_previews(const Dataset *dataset, const char *folder, int threads, Error *error);

// Stores the masks of the added samples that the cache lacks, or has damaged.
bool dataset_store_masks(const Dataset *dataset, Cache *cache, int threads, Error *error);
