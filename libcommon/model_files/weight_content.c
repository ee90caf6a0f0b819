#include "model_files/weight_content.h"

#include "base/memory.h"
#include "model_files/weight_files.h"

static bool hash_weights(Cache *cache, const TensorFiles *files, Hash fingerprint, int64_t most_bytes,
                         WeightContent *content, CacheNotes *notes, Error *error) {
    FileStamp stamp = weight_files_stamp(files, fingerprint);
    if (!cache_find_note(cache, stamp.hash, &content->hash, &content->is_known, error))
        return false;
    if (content->is_known || stamp.bytes > most_bytes)
        return true;
    content->is_known = weight_files_hash_content(files, &content->hash, error);
    if (content->is_known && notes && file_stamp_deserves_note(&stamp))
        APPEND(notes->items, notes->count, (CacheNote){stamp.hash, content->hash});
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
