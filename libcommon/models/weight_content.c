#include "models/weight_content.h"

#include "base/memory.h"
#include "models/weight_files.h"

#include <sys/stat.h>
#include <time.h>

// Smaller weights are read each time.
#define NOTED_BYTES (16 * MIB)

// A file that changed within the last tick of its file system's clock can change again and look the same.
enum { LONGEST_TICK_SECONDS = 2 };

typedef struct {
    Hash key; // changes with any write to the files, since no program can set a change time
    int64_t bytes;
    bool has_settled;
} FilesState;

static FilesState look_at(const TensorFiles *files, Hash fingerprint) {
    FilesState state = {.has_settled = true};
    Hasher *hasher = hasher_new();
    hasher_add(hasher, &fingerprint, sizeof fingerprint);
    for (int64_t i = 0; i < tensor_files_count(files); i++) {
        const TensorInfo *tensor = tensor_files_at(files, i);
        struct stat file = {0};
        bool is_seen = fstat(tensor->fd, &file) == 0;
        const int64_t facts[] = {(int64_t)file.st_ino, file.st_size,        file.st_mtim.tv_sec,
                                 file.st_mtim.tv_nsec, file.st_ctim.tv_sec, file.st_ctim.tv_nsec};
        hasher_add_string(hasher, tensor->path);
        hasher_add(hasher, facts, sizeof facts);
        state.has_settled &= is_seen && file.st_ctim.tv_sec < time(NULL) - LONGEST_TICK_SECONDS;
        state.bytes += tensor->bytes;
    }
    state.key = hasher_finish(hasher);
    return state;
}

static bool hash_weights(Cache *cache, const TensorFiles *files, Hash fingerprint, int64_t most_bytes,
                         WeightContent *content, CacheNotes *notes, Error *error) {
    FilesState state = look_at(files, fingerprint);
    if (!cache_find_note(cache, state.key, &content->hash, &content->is_known, error))
        return false;
    if (content->is_known || state.bytes > most_bytes)
        return true;
    content->is_known = weight_files_hash_content(files, &content->hash, error);
    if (content->is_known && notes && state.has_settled && state.bytes > NOTED_BYTES)
        APPEND(notes->items, notes->count, (CacheNote){state.key, content->hash});
    return content->is_known;
}

bool weight_content_find(Cache *cache, ModelSource *source, const char *component, int64_t most_bytes,
                         WeightContent *content, CacheNotes *notes, Error *error) {
    *content = (WeightContent){0};
    const TensorFiles *files;
    Hash fingerprint, first;
    bool has_first;
    if (!model_source_tensors(source, component, &files, error) ||
        !model_source_fingerprint(source, component, &fingerprint, error) ||
        !hash_weights(cache, files, fingerprint, most_bytes, content, notes, error) ||
        !cache_find_note(cache, fingerprint, &first, &has_first, error))
        return false;
    if (!content->is_known)
        return true;
    model_source_add_borrowed_config(source, component, &content->hash);
    content->is_other = has_first && !hash_equal(first, content->hash);
    if (notes && !has_first)
        APPEND(notes->items, notes->count, (CacheNote){fingerprint, content->hash});
    return true;
}
