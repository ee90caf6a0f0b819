// The part of files.h that writes a temporary file, and then renames it into place.
#include "base/files.h"

#include "base/format.h"
#include "base/hash.h"
#include "base/memory.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/random.h>
#include <unistd.h>

#define TEMPORARY_SUFFIX ".partial"

static bool is_temporary_name(const char *name) {
    return name[0] == '.' && strspn(name + 1, "0123456789abcdef") == 16 &&
           !strcmp(name + 17, TEMPORARY_SUFFIX);
}

// A writer holds a lock on its file for as long as it lives.
static void remove_if_abandoned(int directory, const char *name) {
    AUTO_CLOSE int fd = openat(directory, name, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
        unlinkat(directory, name, 0);
}

// Skipped if this thread swept the same folder last time, since a folder may hold very many files.
static void remove_abandoned(const char *path) {
    static _Thread_local Hash last_swept;
    Hash swept = hash_string(path);
    DIR *directory = hash_equal(swept, last_swept) ? NULL : opendir(path);
    if (!directory)
        return;
    last_swept = swept;
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (is_temporary_name(entry->d_name))
            remove_if_abandoned(dirfd(directory), entry->d_name);
    closedir(directory);
}

static ShortText descriptor_path(int fd) {
    ShortText result;
    snprintf(result.text, sizeof result.text, "/proc/self/fd/%d", fd);
    return result;
}

// A file with no name leaves nothing behind when the process is killed. Not every file system has them.
static int open_nameless(const char *directory) {
    int fd = open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
    if (fd < 0)
        return fd;
    if (path_exists(descriptor_path(fd).text)) {
        flock(fd, LOCK_EX);
        return fd;
    }
    close(fd);
    return -1;
}

static int open_named(const char *path) {
    for (;;) {
        int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        // Until it is locked, another process may take it for abandoned.
        if (fd < 0 || flock(fd, LOCK_EX) != 0 || path_exists(path))
            return fd;
        close(fd);
    }
}

bool atomic_file_open(AtomicFile *file, const char *path, Error *error) {
    *file = (AtomicFile){.path = string_copy(path), .fd = -1};
    if (path_exists(path) && !path_is_file(path))
        return fail(error, "cannot write %s: it is not a regular file; choose another name", path);
    uint64_t unique;
    if (getrandom(&unique, sizeof unique, 0) != sizeof unique)
        return fail_errno(error, "write", path);
    AUTO_FREE char *directory = path_directory(path);
    remove_abandoned(directory);
    file->temporary = string_format("%s/.%016" PRIx64 TEMPORARY_SUFFIX, directory, unique);
    file->fd = open_nameless(directory);
    if (file->fd < 0) {
        file->fd = open_named(file->temporary);
        file->is_named = file->fd >= 0;
    }
    return file->fd >= 0 || fail_errno(error, "write", path);
}

bool atomic_file_write(AtomicFile *file, const void *data, int64_t bytes, Error *error) {
    file->bytes += bytes;
    return file_write_at(file->fd, file->path, data, bytes, file->bytes - bytes, error);
}

bool atomic_file_skip(AtomicFile *file, int64_t bytes, Error *error) {
    file->bytes += bytes;
    return ftruncate(file->fd, file->bytes) == 0 || fail_errno(error, "write", file->path);
}

// Network file systems may report a failed write only at a close. Closing a duplicate keeps the lock.
static bool flush(int fd) {
    int copy = fsync(fd) == 0 ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
    return copy >= 0 && close(copy) == 0;
}

bool atomic_file_commit(AtomicFile *file, Error *error) {
    if (!flush(file->fd) || (!file->is_named && linkat(AT_FDCWD, descriptor_path(file->fd).text, AT_FDCWD,
                                                       file->temporary, AT_SYMLINK_FOLLOW) != 0))
        return fail_errno(error, "write", file->path);
    file->is_named = !path_rename(file->temporary, file->path, error);
    close(file->fd);
    file->fd = -1;
    return !file->is_named;
}

void atomic_file_close(AtomicFile *file) {
    if (file->path)
        file_close_at(&file->fd);
    if (file->is_named)
        unlink(file->temporary);
    free(file->path);
    free(file->temporary);
    *file = (AtomicFile){0};
}

bool file_write_atomic(const char *path, const void *data, int64_t bytes, Error *error) {
    AtomicFile file;
    bool ok = atomic_file_open(&file, path, error) && atomic_file_write(&file, data, bytes, error) &&
              atomic_file_commit(&file, error);
    atomic_file_close(&file);
    return ok;
}

bool file_copy(const char *from, const char *to, Error *error) {
    int fd;
    int64_t bytes;
    if (!file_open(from, &fd, &bytes, error))
        return false;
    AtomicFile file;
    AUTO_FREE char *chunk = NEW(char, MIB);
    bool ok = atomic_file_open(&file, to, error);
    for (int64_t done = 0; ok && done < bytes; done += MIB) {
        int64_t part = min_i64(MIB, bytes - done);
        ok = file_read_at(fd, from, chunk, part, done, error) && atomic_file_write(&file, chunk, part, error);
    }
    ok = ok && atomic_file_commit(&file, error);
    atomic_file_close(&file);
    close(fd);
    return ok;
}
