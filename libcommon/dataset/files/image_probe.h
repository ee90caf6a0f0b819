// Looking into files, on all cores: is each a whole picture, and how large.
#pragma once

#include "base/hash_map.h"
#include "cache-format/known_files.h"
#include "dataset/files/scan.h"

#define STOPPED_MESSAGE "stopped by a signal, with the cache unchanged; run it again"

// A file is a picture, or has a `problem`, or is of no interest.
typedef struct {
    char *shown, *path, *problem;
    bool is_picture;
} SurveyedFile;

// It starts zeroed.
typedef struct {
    SurveyedFile *files;
    KnownFile *known; // for each file: a picture's facts; `known` says whether they are safe to remember
    int64_t count;
    int64_t decoded; // pictures that the cache did not know
    HashMap places;  // by path
} Survey;

// Gives the file's place. One that is added twice is looked into once.
int64_t survey_add(Survey *survey, const FoundFile *file);

typedef struct {
    int decoding;
    int waiting; // for work that mostly waits for the disk
} Threads;

// `cache` may be NULL. It fails only if the cache does, or on a stop signal.
bool survey_files(Survey *survey, Cache *cache, Threads threads, Error *error);
void survey_free(Survey *survey);
