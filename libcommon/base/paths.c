// The part of files.h that changes nothing on disk.
#include "base/files.h"
#include "base/memory.h"
#include "base/names.h"

#include <limits.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

char *path_join(const char *directory, const char *name) {
    if (name[0] == '/' || !directory[0])
        return string_copy(name);
    return string_format("%s%s%s", directory, path_has_suffix(directory, "/") ? "" : "/", name);
}

char *path_directory(const char *path) {
    int length = (int)strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    while (length > 0 && path[length - 1] != '/')
        length--;
    while (length > 1 && path[length - 1] == '/')
        length--;
    return length ? string_prefix(path, (size_t)length) : string_copy(".");
}

const char *path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

int path_stem_bytes(const char *path) {
    const char *dot = strrchr(path_name(path), '.');
    return dot ? (int)(dot - path) : (int)strlen(path);
}

int path_folder_bytes(const char *path) {
    return (int)(path_name(path) - path);
}

// The parent of a link is that of its target, so the name cannot just be cut off.
static char *parent_of(const char *path) {
    struct stat status;
    AUTO_FREE char *target =
        lstat(path, &status) == 0 && S_ISLNK(status.st_mode) ? realpath(path, NULL) : NULL;
    return path_directory(target ? target : path);
}

char *path_absolute(const char *path) {
    char *result = path[0] == '/' ? string_copy("/") : getcwd(NULL, 0);
    if (!result)
        return string_copy(path);
    AUTO_FREE char *parts = string_copy(path);
    for (char *rest = parts; rest;) {
        const char *part = strsep(&rest, "/");
        if (!part[0] || !strcmp(part, "."))
            continue;
        char *next = strcmp(part, "..") ? path_join(result, part) : parent_of(result);
        free(result);
        result = next;
    }
    return result;
}

char *path_of_module(const char *name) {
    AUTO_FREE char *tools = executable_directory(), *prefix = tools ? path_directory(tools) : NULL;
    return string_format("%s/lib/%s", prefix ? prefix : "", name);
}

bool path_has_suffix(const char *path, const char *suffix) {
    size_t length = strlen(path), suffix_length = strlen(suffix);
    return length >= suffix_length && !strcasecmp(path + length - suffix_length, suffix);
}

bool path_has_extension(const char *path, const char *extensions) {
    const char *dot = strrchr(path_name(path), '.');
    return dot && name_is_listed(dot + 1, extensions);
}

bool path_exists(const char *path) {
    return stat(path, &(struct stat){0}) == 0;
}

bool path_is_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool path_is_directory(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_is_same(const char *first, const char *second) {
    struct stat a, b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

// Not by realpath, which fails once an upgrade has replaced the running executable.
char *executable_directory(void) {
    char path[PATH_MAX] = "";
    return readlink("/proc/self/exe", path, sizeof path - 1) < 0 ? NULL : path_directory(path);
}

int64_t disk_free_bytes(const char *path) {
    struct statvfs status;
    if (statvfs(path, &status) == 0)
        // Some network and FUSE file systems report no size at all.
        return status.f_blocks ? (int64_t)(status.f_bavail * status.f_frsize) : -1;
    AUTO_FREE char *parent = path_directory(path);
    return strcmp(parent, path) ? disk_free_bytes(parent) : -1;
}

bool directory_has(const char *directory, const char *name) {
    AUTO_FREE char *path = path_join(directory, name);
    return path_exists(path);
}
