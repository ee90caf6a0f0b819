// Sample ids, such as dog_00-5f1c9a3e-1024: the file's name, a hash, and the resolution.
// The hash covers the names of the file and of its folder, so an id survives moving the data set. Where two
// files agree in both, the one listed later takes in more folders, and keeps that id in later lists.
#pragma once

#include "base/hash_map.h"
#include "base/pool.h"
#include "cache-format/samples.h"

typedef struct {
    Pool stems;     // ids without their resolution
    HashMap places; // among the stems, by path
    HashMap taken;  // a set of stems
} SampleIds;

// Files keep their ids in `previous`, which may be empty. Given `listed`, a set of absolute paths, the ids of
// other files are free again.
SampleIds sample_ids_new(const SampleList *previous, const HashMap *listed);
void sample_ids_free(SampleIds *ids);

// Whether a file's name is an id, alone or before a dot.
bool name_starts_with_id(const char *name);

// The caller frees it. `path` is absolute.
char *sample_id(SampleIds *ids, const char *path, int resolution);
