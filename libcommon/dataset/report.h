// What dit-bucket tells the user about the list that it made.
#pragma once

#include "dataset/samples/dataset.h"

// Names each file that was left out, and counts them.
int64_t dataset_report_left_out(const ImageList *images);

// Warns of missing captions, masks and references, and of images that will look different from their files.
void dataset_warn(const Dataset *dataset);

// The results on standard output, then a summary on standard error.
void dataset_report(const Dataset *dataset, int64_t left_out);

// unused_options.c: warns of each option that was given and had no effect.
void dataset_warn_of_unused_options(const Dataset *dataset, const SubsetList *subsets,
                                    const Options *options);
