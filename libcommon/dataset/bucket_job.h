// All of dit-bucket: from sources to the cache's sample list.
#pragma once

#include "dataset/subset.h"

// How regularisation images come to be as many in an epoch as the others.
typedef enum { BALANCE_FILL, BALANCE_TRIM, BALANCE_BOTH, BALANCE_NONE } Balance;
#define BALANCE_NAMES "fill|trim|both|none"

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
