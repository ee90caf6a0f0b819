// A hash of some files' inodes, sizes and times. It is the key under which the hash of their content is
// cached, so that large files that have not been written since are not read again.
#pragma once

#include "base/hash.h"

typedef struct {
    Hash hash; // starts as a hash of whatever else the cached value depends on
    int64_t bytes;
    bool may_change; // a file is so new that it could change again without changing the stamp
} FileStamp;

// `bytes` is how much of the file the content covers.
void file_stamp_add(FileStamp *stamp, int fd, int64_t bytes);
// Whether to cache the content's hash. False for small files, which are read each time, and for those written
// a moment ago.
bool file_stamp_deserves_note(const FileStamp *stamp);
