// All of dit-bucket, from the sources on its command line to the cache's sample list. The stages, in order:
//
//     sources/subset_list   folders and dataset descriptions become subsets, each with its own settings
//     files/image_list      each subset's files are found, with their repeats, masks and references
//     files/image_probe     each file is opened: is it an image, and how large
//     captions/lookup       each image gets its captions
//     samples/dataset       each image gets a bucket and a crop at each resolution, and becomes samples
//     samples/pixels        previews and loss masks are made
//     report                the user learns what was found and what was left out
#pragma once

#include "dataset/samples/regularization.h"
#include "dataset/subset.h"

typedef struct {
    CommonOptions common;
    Subset subset;
    bool append, strict;
    const char *preview, *regularization_folder, *class_prompt; // each may be NULL
    int64_t class_images;                                       // 0 for all
    Balance balance;
} BucketJob;

// `job` holds the values of `options`, to which --append adds the list's. The cache is created or changed
// only once everything else has succeeded.
bool bucket_job_run(const BucketJob *job, Options *options, Error *error);
