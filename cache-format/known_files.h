// What dit-bucket learned from each image file, so that a rerun opens only the files that changed.
#pragma once

#include "cache-format/cache.h"

typedef struct {
    int64_t inode, size, modified_ns, changed_ns;
    int64_t decoder_version;
} FileState;

typedef struct {
    Hash content;
    int32_t width, height;
    uint64_t notes;
} FileFacts;

typedef struct {
    Hash name; // hash_string of its absolute path
    FileState state;
    FileFacts facts;
    bool known; // whether `facts` holds
} KnownFile;

// Given each file's name and state, fills in the facts of those that were remembered in that state.
bool cache_recall_files(Cache *cache, KnownFile *files, int64_t count, Error *error);

// Remembers the known ones. This is not a change that touches a stamp.
bool cache_remember_files(Cache *cache, const KnownFile *files, int64_t count, Error *error);
