// All of dit-bucket: from sources to the cache's sample list.
#pragma once

#include "base/options.h"

typedef struct {
    CommonOptions common;
    StringList sources;
    IntList resolutions;
    int64_t step_px, minimum_px, repeats;
    bool upscale, append, strict;
    const char *instance_prompt, *trigger_word, *preview; // each may be NULL
} BucketJob;

// The cache is created or changed only once everything else has succeeded.
bool bucket_job_run(const BucketJob *job, Error *error);
