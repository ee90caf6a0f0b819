#include "cache-format/collect.h"

#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "cache-format/access.h"
#include "cache-format/handle.h"
#include "cache-format/keys.h"
#include "cache-format/known_files.h"

#include <sys/stat.h>
#include <unistd.h>

// Copying a large cache for less is not worth the wait.
enum { LEAST_GAIN_PERCENT = 1 };

typedef struct {
    const KeyInUse *keys;
    int64_t count;
} Kept;

static bool is_kept(const void *context, Bytes key) {
    const Kept *kept = context;
    Hash hash;
    if (key.size != sizeof hash)
        return true;
    memcpy(&hash, key.data, sizeof hash);
    return cache_key_is_in_use(kept->keys, kept->count, hash);
}

typedef struct {
    Kept lists, records, files;
    Collected *collected;
} Removal;

static bool remove_action(Transaction *transaction, void *context, Error *error) {
    const Removal *r = context;
    int64_t latents = 0, texts = 0, files = 0;
    bool ok =
        store_remove_others(transaction, TABLE_LISTS, is_kept, &r->lists, &r->collected->lists, error) &&
        store_remove_others(transaction, TABLE_LATENTS, is_kept, &r->records, &latents, error) &&
        store_remove_others(transaction, TABLE_TEXTS, is_kept, &r->records, &texts, error) &&
        store_remove_others(transaction, TABLE_FILES, is_kept, &r->files, &files, error);
    r->collected->records = latents + texts;
    return ok;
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

static KeyInUse *files_in_use(const SampleList *list, int64_t *count) {
    KeyInUse *files = NEW(KeyInUse, 2 * list->count);
    *count = 0;
    for (const Sample *sample = list->samples; sample < list->samples + list->count; sample++) {
        files[(*count)++].key = known_file_name(sample->path);
        if (sample_has_mask(sample))
            files[(*count)++].key = known_file_name(sample->mask_path);
    }
    cache_keys_sort(files, *count);
    return files;
}

bool cache_collect(Cache *cache, const SampleList *list, Collected *collected, Error *error) {
    *collected = (Collected){.bytes_before = cache_bytes(cache)};
    int64_t count, file_count;
    KeyInUse *keys = cache_keys_in_use(cache, list, list->count, &count),
             *files = files_in_use(list, &file_count);
    Removal removal = {{&(KeyInUse){.key = list->id}, 1}, {keys, count}, {files, file_count}, collected};
    bool ok = store_change(cache->store, remove_action, &removal, error);
    free(files);
    free(keys);
    return ok && compact(cache, &collected->bytes_after, error);
}
