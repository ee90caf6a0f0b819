// The state of some files, under which a hash of their content may be noted, so that large files that have
// not been written since are not read again. The content still decides; a stamp only spares the reading.
#pragma once

#include "base/hash.h"

typedef struct {
    Hash hash; // starts as whatever else the note depends on
    int64_t bytes;
    bool may_change; // without the hash changing
} FileStamp;

// `bytes` is how much of the file the content covers.
void file_stamp_add(FileStamp *stamp, int fd, int64_t bytes);
// False for small files, which are read each time, and for those written a moment ago.
bool file_stamp_deserves_note(const FileStamp *stamp);
