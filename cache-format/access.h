// Inside cache-format only: how processes share a cache's files, beyond what LMDB does, and whether their
// volume allows it. FORMAT.md has the rules.
#pragma once

#include "cache-format/cache.h"

#define DATA_FILE "data.mdb"
#define VOLUME_REMEDY "give a --cache on a local disk, and copy data.mdb between the two"

// Every rank, encoder and validator takes a reader's slot.
enum { MAX_READERS = 1024 };

typedef struct {
    char *data_path, *lock_path;
    int folder, data, lock_file; // descriptors, or -1
    bool uses_lock_file;         // false for a reader that goes without LMDB's locks
    // Whether LMDB's table of readers guards its reads. A writer for which it does not reads in write
    // transactions.
    bool is_listed_reader;
} Access;

// Makes the files ready for LMDB to open. End it even after a failure.
bool access_begin(Access *access, const char *folder, CacheMode mode, Error *error);
void access_end(Access *access);

// Around each transaction: these keep a writer apart from a reader that is not listed.
void access_lock(const Access *access, bool writing);
void access_unlock(const Access *access, bool writing);

bool fail_no_cache(const char *folder, Error *error);
