// Sample ids, such as dog_00-5f1c9a3e-1024: the file's name, a hash, and the resolution.
// The hash covers the names of the file and of its folder, so an id survives moving the data set. Where two
// files agree in both, the one listed later takes in more folders, and keeps that id in later lists.
#pragma once

#include "cache-format/samples.h"

typedef struct {
    json_t *stems; // by path
    json_t *taken; // a set of stems
} SampleIds;

// `previous` may be empty.
SampleIds sample_ids_new(const SampleList *previous);
void sample_ids_free(SampleIds *ids);

// Frees the ids of files that are no longer listed. `listed` is an object whose keys are absolute paths.
void sample_ids_keep_only(SampleIds *ids, const json_t *listed);

// The caller frees it. `path` is absolute.
char *sample_id(SampleIds *ids, const char *path, int resolution);
