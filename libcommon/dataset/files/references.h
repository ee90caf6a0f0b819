// Which file in each --reference-dir is each image's reference.
#pragma once

#include "dataset/files/subset_image.h"
#include "dataset/sources/subset_list.h"

typedef struct {
    const char *name; // as it was given
    struct ReferenceFile {
        FoundFile found;
        int64_t same_stem[2]; // an earlier file with this stem, exactly and in any letter case; or
                              // HASH_MAP_ABSENT
        bool is_paired;
    } * files;
    int64_t count;
    bool is_used;
    HashMap by_stem; // the last of the `files` with each path below the folder, less its extension
    HashMap paths;   // a set of their absolute paths
} ReferenceFolder;

// It starts zeroed. Subsets that name the same folder share its scan.
typedef struct {
    ReferenceFolder *items;
    int64_t count;
    HashMap by_name; // indices into `items`
} ReferenceFolders;

// Finds the pictures in every subset's folders, but not in sources or masks' folders inside those.
bool reference_folders_scan(ReferenceFolders *folders, const SubsetList *subsets, Pool *pool, Error *error);
void reference_folders_free(ReferenceFolders *folders);

// Whether the file is in one of the subset's folders, and so is not among its images.
bool reference_folders_hold(const ReferenceFolders *folders, const Subset *subset, const FoundFile *file);

// Sets the `references` of one subset's images, and adds those files to the probe. An image that several
// files of one folder fit alike gets a problem.
void references_assign(const ReferenceFolders *folders, SubsetImage *images, int64_t count, ImageProbe *probe,
                       Pool *pool);

// Once every subset has its references: fails if a folder gave none.
bool reference_folders_check_used(const ReferenceFolders *folders, Error *error);
