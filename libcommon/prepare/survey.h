// Looking into the files that a scan found, on all cores: is each a whole picture, how large, and its
// caption.
#pragma once

#include "cache-format/known_files.h"
#include "prepare/captions.h"
#include "prepare/scan.h"

#define STOPPED_MESSAGE "stopped by a signal, with the cache unchanged; run it again"

// The arrays run parallel to found.files. A file is a picture, or has a `problem`, or is of no interest.
typedef struct {
    FoundFiles found;
    bool *is_picture;
    KnownFile *known; // a picture's facts; `known` says whether they are safe to remember
    Caption *captions;
    int64_t decoded; // pictures that the cache did not know
} Survey;

// Fills in the rest of a survey that has `found`. `cache` may be NULL. It fails only if the cache does, or on
// a stop signal.
bool survey_files(Survey *survey, Cache *cache, const CaptionRule *rule, int threads, Error *error);
void survey_free(Survey *survey); // accepts a zeroed one
