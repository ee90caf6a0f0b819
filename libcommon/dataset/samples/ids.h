// Sample ids, such as dog_00-5f1c9a3e-1024: the file's name, a hash, and the resolution.
// The hash covers the names of the file and of its folder, so an id survives moving the data set. Where two
// files agree in both, the one listed later takes in more folders, and keeps that id in later lists.
// A file that several subsets take at one resolution has _2, _3 and so on after its later ids.
#pragma once

#include "base/hash_map.h"
#include "base/pool.h"
#include "cache-format/samples.h"

// Sets each sample's id, which `pool` owns. Files keep their ids in `previous`, which may be empty. Given
// `listed`, a set of absolute paths, the ids of other files are free again.
void sample_ids_assign(Sample *samples, int64_t count, const SampleList *previous, const HashMap *listed,
                       Pool *pool);

// Whether a file's name is an id, alone or before a dot.
bool name_starts_with_id(const char *name);
