#include "base/files.h"

#include "base/activity.h"
#include "base/format.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *remedy_for(int number) {
    switch (number) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
        return "free some space, or use another disk";
    case EACCES:
    case EPERM:
    case EROFS:
        return "check its permissions, or use another place";
    case EMFILE:
        return "raise the limit with ulimit -n";
    case EIO:
        return "check the disk";
    case ENOLCK:
        return "its file system has no locks; use a local disk";
    default:
        return "check the path";
    }
}

void error_from_errno(Error *error, const char *action, const char *path) {
    int number = errno;
    error_set(error, STATUS_FAILED, "cannot %s %s: %s; %s", action, path, strerror(number),
              remedy_for(number));
}

void file_close_at(const int *fd) {
    if (*fd >= 0)
        close(*fd);
}

bool directory_create_above(const char *path, Error *error) {
    AUTO_FREE char *parent = path_directory(path);
    return !strcmp(parent, path) || directory_create(parent, error);
}

bool directory_create(const char *path, Error *error) {
    if (path_is_directory(path))
        return true;
    if (!directory_create_above(path, error))
        return false;
    if (mkdir(path, 0777) == 0)
        return true;
    if (errno != EEXIST)
        return fail_errno(error, "create the folder", path);
    return path_is_directory(path) ||
           fail(error, "%s is not a folder; move it, or choose another name", path);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path) == 0 || errno == ENOENT ? 0 : -1;
}

bool path_remove_tree(const char *path, Error *error) {
    return nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT ||
           fail_errno(error, "remove", path);
}

bool path_rename(const char *from, const char *to, Error *error) {
    if (rename(from, to) != 0)
        return fail_errno(error, "write", to);
    AUTO_FREE char *directory = path_directory(to);
    AUTO_CLOSE int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(error, "open the folder", directory);
    // Some file systems cannot sync a folder.
    return fsync(fd) == 0 || errno == EINVAL || errno == ENOTSUP || fail_errno(error, "write", directory);
}

bool file_open(const char *path, int *fd, int64_t *bytes, Error *error) {
    *fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (*fd < 0)
        return fail_errno(error, "read", path);
    struct stat status;
    if (fstat(*fd, &status) != 0 || !S_ISREG(status.st_mode)) {
        close(*fd);
        *fd = -1;
        return fail(error, "%s is not a regular file; check the path", path);
    }
    if (bytes)
        *bytes = status.st_size;
    return true;
}

bool file_read_at(int fd, const char *path, void *data, int64_t bytes, int64_t offset, Error *error) {
    for (int64_t done = 0; done < bytes;) {
        ssize_t part = pread(fd, (char *)data + done, (size_t)(bytes - done), offset + done);
        if (part == 0)
            return fail(error, "%s is cut short before byte %" PRId64 "; restore it, or download it again",
                        path, offset + bytes);
        if (part < 0 && errno != EINTR)
            return fail_errno(error, "read", path);
        done += max_i64(part, 0);
        activity_note();
    }
    return true;
}

bool file_write_at(int fd, const char *path, const void *data, int64_t bytes, int64_t offset, Error *error) {
    for (int64_t done = 0; done < bytes;) {
        ssize_t part = pwrite(fd, (const char *)data + done, (size_t)(bytes - done), offset + done);
        if (part < 0 && errno != EINTR)
            return fail_errno(error, "write", path);
        done += max_i64(part, 0);
        activity_note();
    }
    return true;
}

bool file_read(const char *path, int64_t limit_bytes, char **data, int64_t *bytes, Error *error) {
    *data = NULL;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(error, "read", path);
    // The size is a hint only: pipes and /proc have none, and a file can grow.
    struct stat status;
    int64_t expected = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
    AUTO_FREE char *buffer = NULL;
    int64_t length = 0, capacity = 0;
    for (ssize_t part = -1; part != 0; length += max_i64(part, 0)) {
        if (max_i64(expected, length) > limit_bytes)
            return fail(error, "%s is larger than the limit of %s; check that it is the right file", path,
                        format_bytes(limit_bytes).text);
        if (length == capacity) {
            capacity = max_i64(expected + 1, max_i64(2 * capacity, 4 * KIB));
            buffer = memory_required(realloc(buffer, (size_t)capacity + 1));
        }
        part = read(fd, buffer + length, (size_t)(capacity - length));
        if (part < 0 && errno != EINTR)
            return fail_errno(error, "read", path);
    }
    buffer[length] = '\0';
    *data = buffer;
    buffer = NULL;
    if (bytes)
        *bytes = length;
    return true;
}

bool file_touch(const char *path, Error *error) {
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0666);
    return (fd >= 0 && futimens(fd, NULL) == 0) || fail_errno(error, "write", path);
}

bool file_lock(const char *path, bool wait, int *lock, Error *error) {
    *lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*lock < 0)
        return fail_errno(error, "lock", path);
    if (flock(*lock, wait ? LOCK_EX : LOCK_EX | LOCK_NB) == 0)
        return true;
    bool ok = errno == EWOULDBLOCK || fail_errno(error, "lock", path);
    close(*lock);
    *lock = -1;
    return ok;
}

void file_unlock(int lock) {
    file_close_at(&lock);
}
