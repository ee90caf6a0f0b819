#include "base/file_stamp.h"

#include "base/memory.h"

#include <sys/stat.h>
#include <time.h>

#define NOTED_BYTES (4 * MIB)
// Within one tick of its file system's clock, a file can change again and keep its ctime.
enum { LONGEST_TICK_SECONDS = 2 };

// Any write changes a file's ctime, and no program can set it back.
void file_stamp_add(FileStamp *stamp, int fd, int64_t bytes) {
    struct stat file = {0};
    stamp->may_change |= fstat(fd, &file) != 0 || file.st_ctim.tv_sec >= time(NULL) - LONGEST_TICK_SECONDS;
    stamp->bytes += bytes;
    const int64_t facts[] = {(int64_t)file.st_ino, file.st_size,        file.st_mtim.tv_sec,
                             file.st_mtim.tv_nsec, file.st_ctim.tv_sec, file.st_ctim.tv_nsec};
    const Hash parts[] = {stamp->hash, hash_bytes(facts, sizeof facts)};
    stamp->hash = hash_bytes(parts, sizeof parts);
}

bool file_stamp_deserves_note(const FileStamp *stamp) {
    return !stamp->may_change && stamp->bytes > NOTED_BYTES;
}
