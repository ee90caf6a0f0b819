#include "cache-format/volume.h"

#include "base/files.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>

bool volume_is_local(const char *folder) {
    static const int64_t local[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                    F2FS_SUPER_MAGIC, TMPFS_MAGIC,     OVERLAYFS_SUPER_MAGIC};
    struct statfs status;
    if (statfs(folder, &status) != 0)
        return false;
    for (int i = 0; i < COUNT_OF(local); i++)
        if (status.f_type == local[i])
            return true;
    return false;
}

static bool fail_volume(const char *folder, const char *fault, Error *error) {
    return fail(error, "cache %s is on a network or FUSE volume that %s; " VOLUME_REMEDY, folder, fault);
}

// NFS may answer that the file is locked already, by its own flock.
static bool can_lock(int fd) {
    return fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_len = 1}) == 0 || errno == EAGAIN ||
           errno == EACCES;
}

// LMDB writes with pwrite, and reads what it wrote through a map. The file holds one zero.
static bool check_map(const char *folder, const AtomicFile *file, Error *error) {
    void *map = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd, 0);
    if (map == MAP_FAILED)
        return fail_volume(folder, "cannot map files", error);
    const volatile char *seen = map;
    char before = *seen;
    bool ok = file_write_at(file->fd, file->path, "x", 1, 0, error) &&
              ((before == 0 && *seen == 'x') || fail_volume(folder, "maps stale copies of files", error));
    munmap(map, 1);
    return ok;
}

bool volume_check(const char *folder, Error *error) {
    if (volume_is_local(folder))
        return true;
    AUTO_FREE char *path = path_join(folder, "probe");
    AtomicFile file;
    bool ok = atomic_file_open(&file, path, error) && atomic_file_write(&file, "", 1, error) &&
              (can_lock(file.fd) || fail_volume(folder, "has no locks", error)) &&
              check_map(folder, &file, error);
    atomic_file_close(&file);
    return ok;
}
