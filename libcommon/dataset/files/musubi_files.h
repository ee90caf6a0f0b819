// The two ways in which musubi-tuner pairs images with their references, where dit's own rule is one file of
// the image's stem in each folder.
#pragma once

#include "dataset/files/references.h"

// The files that a JSONL table names, in rows with "image_path" and "control_path" or "control_path_N".
typedef struct {
    FoundFiles images; // as of one source
    struct ListedReferences {
        FoundFile files[SAMPLE_MAX_REFERENCES];
        int count;
    } * references; // for each image
} ListedFiles;

// A relative path starts at the current folder, or else at the table's. `pool` owns all that `listed` points
// to.
bool listed_files_load(const char *table, Pool *pool, ListedFiles *listed, Error *error);
// `images` are some of the listed ones, in their order.
void listed_files_assign(const ListedFiles *listed, SubsetImage *images, int64_t count, ImageProbe *probe);

// After references_assign: gives each image the files STEM_0, STEM_1, ... that are not named as another
// image.
void references_assign_numbered(const ReferenceFolders *folders, SubsetImage *images, int64_t count,
                                ImageProbe *probe, Pool *pool);
