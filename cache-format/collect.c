#include "cache-format/collect.h"

#include "base/files.h"
#include "base/format.h"
#include "base/memory.h"
#include "cache-format/access.h"
#include "cache-format/handle.h"
#include "cache-format/keys.h"

#include <sys/stat.h>
#include <unistd.h>

// Copying a large cache for less is not worth the wait.
enum { LEAST_GAIN_PERCENT = 1 };

typedef struct {
    const HashMap *kept;
    Collected *collected;
} Removal;

static bool remove_action(Transaction *transaction, void *context, Error *error) {
    const Removal *removal = context;
    int64_t removed[TABLE_COUNT] = {0};
    for (Table table = TABLE_META + 1; table < TABLE_COUNT; table++)
        if (!store_remove_others(transaction, table, removal->kept, &removed[table], error))
            return false;
    removal->collected->lists = removed[TABLE_LISTS];
    removal->collected->records = removed[TABLE_LATENTS] + removed[TABLE_TEXTS];
    return true;
}

// As far as this user and the file system allow.
static void copy_permissions(const char *from, int to) {
    struct stat status;
    if (stat(from, &status) != 0)
        return;
    (void)!fchown(to, status.st_uid, status.st_gid);
    fchmod(to, status.st_mode & ALLPERMS);
}

static bool replace_data_file(Cache *cache, int64_t *bytes, Error *error) {
    AUTO_FREE char *path = path_join(cache->folder, DATA_FILE);
    AtomicFile file;
    struct stat copy;
    bool ok = atomic_file_open(&file, path, error) && store_copy_compact(cache->store, file.fd, error) &&
              (fstat(file.fd, &copy) == 0 || fail_errno(error, "write", path));
    if (ok) {
        *bytes = copy.st_size;
        copy_permissions(path, file.fd);
    }
    ok = ok && atomic_file_commit(&file, error);
    atomic_file_close(&file);
    return ok;
}

static bool compact(Cache *cache, int64_t *bytes, Error *error) {
    int64_t used, available = disk_free_bytes(cache->folder);
    if (!store_used_bytes(cache->store, &used, error))
        return false;
    *bytes = cache_bytes(cache);
    if (*bytes - used <= *bytes / 100 * LEAST_GAIN_PERCENT)
        return true;
    if (available >= 0 && available < used)
        return fail(
            error,
            "cache %s: shrinking it takes a copy of %s, and %s is free; make room and run this again. "
            "Until then, new records reuse the space of the removed ones",
            cache->folder, format_bytes(used).text, format_bytes(available).text);
    return replace_data_file(cache, bytes, error);
}

bool cache_collect(Cache *cache, const SampleList *list, Collected *collected, Error *error) {
    *collected = (Collected){.bytes_before = cache_bytes(cache)};
    AUTO_FREE_MAP HashMap kept = {0}; // the keys of every table, which are hashes of different things
    hash_map_set(&kept, list->id, 0);
    int64_t count;
    AUTO_FREE KeyInUse *keys = cache_keys_in_use(cache, list, list->count, &count);
    for (int64_t i = 0; i < count; i++)
        hash_map_set(&kept, keys[i].key, 0);
    for (const Sample *sample = list->samples; sample < list->samples + list->count; sample++) {
        hash_map_set(&kept, hash_string(sample->path), 0);
        hash_map_set(&kept, hash_string(sample->mask_path), 0);
        for (int i = 0; i < sample->reference_count; i++)
            hash_map_set(&kept, hash_string(sample->references[i].path), 0);
    }
    return store_change(cache->store, remove_action, &(Removal){&kept, collected}, error) &&
           compact(cache, &collected->bytes_after, error);
}
