#include "cache-format/access.h"

#include "base/files.h"
#include "base/inputs.h"
#include "base/memory.h"
#include "base/words.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define LOCK_FILE "lock.mdb"

// A slot for each reader, after a header.
enum { LOCK_FILE_BYTES = 64 * MAX_READERS + 4096 };

// LMDB's mark, which follows a page's header in the data file, and starts the lock file.
#define LMDB_MAGIC 0xBEEFC0DEU
enum { DATA_MAGIC_OFFSET = 16, BLANK_BYTES = 4096 };

// Whether it is absent, has LMDB's mark, or starts with zeros, as one that LMDB has yet to fill does.
static bool is_lmdb_file(const char *path, int magic_offset, size_t blank_bytes) {
    static const char zeros[BLANK_BYTES];
    char start[BLANK_BYTES] = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return true;
    bool is_read = read(fd, start, sizeof start) >= 0;
    close(fd);
    uint32_t magic;
    memcpy(&magic, start + magic_offset, sizeof magic);
    return is_read && (magic == LMDB_MAGIC || !memcmp(start, zeros, blank_bytes));
}

// LMDB starts a file with one write of two pages, which a kill or a full disk can stop after the first.
static bool is_unstarted(const struct stat *file) {
    return file->st_size == 0 || file->st_size == sysconf(_SC_PAGESIZE);
}

// Opening would empty a short data file, and write over any lock file. A real cache's is disposable.
static bool check_is_ours(const Access *access, const char *folder, Error *error) {
    const char *other = !is_lmdb_file(access->data_path, DATA_MAGIC_OFFSET, BLANK_BYTES) ? DATA_FILE
                        : !cache_exists(folder) && !is_lmdb_file(access->lock_path, 0, sizeof(uint32_t))
                            ? LOCK_FILE
                            : NULL;
    return !other || fail(error,
                          "cache %s: its %s is damaged or not a cache's file, and is left alone; copy the "
                          "cache again, or give another --cache",
                          folder, other);
}

bool cache_exists(const char *folder) {
    AUTO_FREE char *path = path_join(folder, DATA_FILE);
    struct stat file;
    return stat(path, &file) == 0 ? !is_unstarted(&file) : errno == EACCES;
}

bool fail_no_cache(const char *folder, Error *error) {
    AUTO_FREE char *word = shell_word(folder);
    return fail(error,
                "there is no cache in %s; make one with `dit-bucket FOLDER --cache %s`, or correct --cache",
                folder, word);
}

// Whether it is of a kind that no other host can have mounted.
static bool volume_is_local(const char *folder) {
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

// Fails unless it has the locks and the shared maps that writing a cache needs.
static bool volume_check(const char *folder, Error *error) {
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

// A volume without locks has no writer to keep out, so a failure is passed over.
static void lock(int fd, int operation) {
    while (flock(fd, operation) != 0 && errno == EINTR) {
    }
}

void access_lock(const Access *access, bool writing) {
    if (writing || !access->is_listed_reader)
        lock(access->data, writing || access->uses_lock_file ? LOCK_EX : LOCK_SH);
}

void access_unlock(const Access *access, bool writing) {
    if (writing || !access->is_listed_reader)
        lock(access->data, LOCK_UN);
}

static bool fail_in_use(const char *folder, Error *error) {
    return fail_try_again(error, "cache %s is open in another process; run this again when that has ended",
                          folder);
}

static bool lock_folder(Access *access, const char *folder, CacheMode mode, Error *error) {
    access->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (mode != CACHE_ALONE) {
        lock(access->folder, LOCK_SH);
        return true;
    }
    if (access->folder >= 0 && flock(access->folder, LOCK_EX | LOCK_NB) == 0)
        return true;
    return errno == EWOULDBLOCK ? fail_in_use(folder, error) : fail_errno(error, "lock", folder);
}

// Any program that has the cache open through LMDB holds a lock on this file's first byte.
static bool is_held(int lock_file) {
    struct flock first = {.l_type = F_WRLCK, .l_len = 1};
    return fcntl(lock_file, F_GETLK, &first) == 0 && first.l_type != F_UNLCK;
}

// LMDB fills this file through a map, which on a full disk would end in SIGBUS.
static bool prepare_lock_file(const char *path, const char *folder, CacheMode mode, Error *error) {
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    bool ok = (fd >= 0 && (fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, LOCK_FILE_BYTES) == 0 ||
                           errno == EOPNOTSUPP || errno == ENOSYS)) ||
              fail_errno(error, "write", path);
    ok = ok && (mode != CACHE_ALONE || !is_held(fd) || fail_in_use(folder, error));
    if (fd >= 0)
        close(fd);
    return ok;
}

// LMDB would create a missing lock file, or fill an empty one, and refuse one that is read-only. Its locks
// hold on one host only.
static bool reader_can_lock(const char *path, const char *folder) {
    struct stat file;
    return access(path, R_OK | W_OK) == 0 && stat(path, &file) == 0 && file.st_size > 0 &&
           volume_is_local(folder);
}

static bool truncate_if_unstarted(const Access *access) {
    struct stat file;
    access_lock(access, true);
    bool ok = fstat(access->data, &file) == 0 && (!is_unstarted(&file) || ftruncate(access->data, 0) == 0);
    access_unlock(access, true);
    return ok;
}

static bool open_data(Access *access, CacheMode mode, Error *error) {
    int flags = mode == CACHE_READ ? O_RDONLY : mode == CACHE_CREATE ? O_RDWR | O_CREAT : O_RDWR;
    access->data = open(access->data_path, flags | O_CLOEXEC, 0666);
    return (access->data >= 0 && (mode != CACHE_CREATE || truncate_if_unstarted(access))) ||
           fail_errno(error, mode == CACHE_READ ? "read" : "write", access->data_path);
}

// LMDB lists a reader only if it can lock the byte at its process id, and two containers can have the same
// id. Taking that lock first settles it. Closing the descriptor would release LMDB's locks too, so it stays.
static void join_readers(Access *access, const char *folder, CacheMode mode) {
    if (mode == CACHE_READ && !reader_can_lock(access->lock_path, folder))
        return;
    access->lock_file = open(access->lock_path, O_RDWR | O_CLOEXEC);
    struct flock own = {.l_type = F_WRLCK, .l_start = getpid(), .l_len = 1};
    access->is_listed_reader = fcntl(access->lock_file, F_SETLK, &own) == 0;
    access->uses_lock_file = access->is_listed_reader || mode != CACHE_READ;
}

bool access_begin(Access *access, const char *folder, CacheMode mode, Error *error) {
    *access = (Access){path_join(folder, DATA_FILE), path_join(folder, LOCK_FILE), .folder = -1, .data = -1,
                       .lock_file = -1};
    if (!check_is_ours(access, folder, error) ||
        !(mode == CACHE_CREATE ? directory_create(folder, error)
                               : cache_exists(folder) || fail_no_cache(folder, error)) ||
        !lock_folder(access, folder, mode, error) ||
        (mode != CACHE_READ &&
         !(volume_check(folder, error) && prepare_lock_file(access->lock_path, folder, mode, error))) ||
        !open_data(access, mode, error))
        return false;
    join_readers(access, folder, mode);
    inputs_add(access->data_path);
    inputs_add(access->lock_path);
    return true;
}

void access_end(Access *access) {
    if (access->lock_file >= 0)
        close(access->lock_file);
    if (access->data >= 0)
        close(access->data);
    if (access->folder >= 0)
        close(access->folder);
    free(access->data_path);
    free(access->lock_path);
}
