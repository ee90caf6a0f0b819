// The sample list that one call of dit-bucket makes, and what it tells the user about it.
#pragma once

#include "cache-format/samples.h"
#include "dataset/files/image_list.h"

// It points into the entries and the previous list.
typedef struct {
    Sample *samples;       // the whole list
    const Entry **origins; // for each sample; NULL for one that --append keeps
    int64_t count;
    int64_t added_count;
    int64_t surplus; // regularisation samples that the balance dropped
    const Entries *entries;
    Pool pool;
} Dataset;

// Gives a problem to each entry that fits no bucket. `previous` is the cache's list, and may be empty. When
// appending, a sample that is already there keeps its place and takes the new caption and crop.
Dataset dataset_build(Entries *entries, const SampleList *previous, bool append, Balance balance);
void dataset_free(Dataset *dataset); // accepts a zeroed one

// regularization.c: sets the repeats that make regularisation samples as many in an epoch as the others.
// Those that are to be dropped get 0.
void balance_regularization(Sample *samples, int64_t count, Balance balance);

// dataset_report.c

// Names each file that was left out, and counts them.
int64_t dataset_report_left_out(const Entries *entries);

// Warns of lacking captions and masks, and of pictures that will look different from their files.
void dataset_warn(const Dataset *dataset);

// The results on standard output.
void dataset_report(const Dataset *dataset);

// dataset_options.c: warns of each option that was given and had no effect.
void dataset_name_unused(const Dataset *dataset, const SubsetList *subsets, const Options *options);

// dataset_summary.c: the closing lines on standard error.
void dataset_summarize(const Dataset *dataset, int64_t left_out);

// dataset_pixels.c

// Writes ID.png for each added sample, ID.N.png for its further variants, and ID.mask.png. It
// writes none if one would replace an input or a file that is no preview.
bool dataset_preview(const Dataset *dataset, const char *folder, int threads, Error *error);

// Stores the masks of the added samples that the cache lacks, or has damaged.
bool dataset_store_masks(const Dataset *dataset, Cache *cache, int threads, Error *error);
