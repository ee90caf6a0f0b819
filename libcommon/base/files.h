// Paths, reading, and writes that leave a file whole or as it was. Returned strings are the caller's to free.
#pragma once

#include "base/error.h"

#include <stdint.h>

// How a file starts that was cloned without Git LFS.
#define LFS_POINTER_START "version https://git-lfs"

// Sets "cannot ACTION PATH: cause; remedy" from errno.
void error_from_errno(Error *error, const char *action, const char *path);
#define fail_errno(error, action, path) (error_from_errno(error, action, path), false)

// `name` alone if it is absolute or `directory` is empty.
char *path_join(const char *directory, const char *name);
char *path_directory(const char *path);  // "." if it has none
const char *path_name(const char *path); // what follows the last slash, inside `path`
int path_stem_bytes(const char *path);   // the length of all but its extension
int path_folder_bytes(const char *path); // the length up to its last slash, inclusive
// From the root, without "." parts or a final slash. It need not exist. Links are kept, unless ".." follows.
char *path_absolute(const char *path);
// The path of `name` in the lib folder beside the executable's folder.
char *path_of_module(const char *name);
bool path_has_suffix(const char *path, const char *suffix);        // in either case
bool path_has_extension(const char *path, const char *extensions); // among "png|jpg", in either case

// These follow links.
bool path_exists(const char *path);
bool path_is_file(const char *path);
bool path_is_directory(const char *path);
bool path_is_same(const char *first, const char *second); // one file or folder, under two names
bool directory_has(const char *directory, const char *name);

char *executable_directory(void); // NULL if the system does not say

bool directory_create(const char *path, Error *error);       // with its parents; it may exist
bool directory_create_above(const char *path, Error *error); // the folder that `path` is to be in
// A file, or a folder with all in it. It may be absent. Links are removed, never followed.
bool path_remove_tree(const char *path, Error *error);
// Renames a file or folder, and makes that survive a power cut.
bool path_rename(const char *from, const char *to, Error *error);

// Closes a descriptor, unless it is negative, when its block is left; as AUTO_FREE does for memory.
#define AUTO_CLOSE __attribute__((cleanup(file_close_at)))
void file_close_at(const int *fd);

// Opens a regular file for reading, and never waits on a pipe. `bytes` may be NULL.
bool file_open(const char *path, int *fd, int64_t *bytes, Error *error);
// Exactly `bytes`, or a failure that names `path`.
bool file_read_at(int fd, const char *path, void *data, int64_t bytes, int64_t offset, Error *error);
bool file_write_at(int fd, const char *path, const void *data, int64_t bytes, int64_t offset, Error *error);
// A whole file or pipe, with a NUL after it. One larger than `limit_bytes` is refused. `bytes` may be NULL.
bool file_read(const char *path, int64_t limit_bytes, char **data, int64_t *bytes, Error *error);

// Creates the file if need be, and sets its time to now.
bool file_touch(const char *path, Error *error);

// A file that is written under a temporary name, and takes the place of `path` when committed. If a kill
// leaves it under its hidden name, the next process to write in that folder removes it.
//
//     AtomicFile file;
//     bool ok = atomic_file_open(&file, path, error) && atomic_file_write(&file, data, bytes, error) &&
//               atomic_file_commit(&file, error);
//     atomic_file_close(&file);
typedef struct {
    char *path, *temporary;
    int fd;
    bool is_named; // whether `temporary` exists
    int64_t bytes; // written so far
} AtomicFile;

bool atomic_file_open(AtomicFile *file, const char *path, Error *error);
bool atomic_file_write(AtomicFile *file, const void *data, int64_t bytes, Error *error);
bool atomic_file_skip(AtomicFile *file, int64_t bytes, Error *error); // zeros, as a hole
bool atomic_file_commit(AtomicFile *file, Error *error);              // fsync, rename, fsync of the folder
void atomic_file_close(AtomicFile *file); // discards what was not committed; accepts a zeroed one

bool file_write_atomic(const char *path, const void *data, int64_t bytes, Error *error);
bool file_copy(const char *from, const char *to, Error *error); // atomic too

// An exclusive flock on `path`, which is created if need be. When another holds it: waits if `wait`, else
// succeeds with `*lock` set to -1. The lock ends with file_unlock or with the process.
bool file_lock(const char *path, bool wait, int *lock, Error *error);
void file_unlock(int lock); // accepts -1

// What this user can still write at `path`, which need not exist yet; -1 if unknown.
int64_t disk_free_bytes(const char *path);
