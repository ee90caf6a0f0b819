#include "validate/contents.h"

#include "base/memory.h"
#include "models/weight_files.h"

#include <sys/stat.h>
#include <time.h>

// Smaller weights are read each time.
#define NOTED_BYTES (16 * MIB)
// Within one tick of its file system's clock, a file can change again and keep its ctime.
enum { LONGEST_TICK_SECONDS = 2 };

// Any write changes a file's ctime, and no program can set it back. Returns whether a note may be kept.
static bool stamp_files(const TensorFiles *files, Hash fingerprint, HashText *stamp) {
    Hasher *hasher = hasher_new();
    hasher_add(hasher, &fingerprint, sizeof fingerprint);
    bool has_settled = true;
    int64_t bytes = 0;
    for (int64_t i = 0; i < tensor_files_count(files); i++) {
        const TensorInfo *tensor = tensor_files_at(files, i);
        struct stat file = {0};
        has_settled &=
            fstat(tensor->fd, &file) == 0 && file.st_ctim.tv_sec < time(NULL) - LONGEST_TICK_SECONDS;
        hasher_add_int(hasher, (int64_t)file.st_ino);
        hasher_add(hasher, &file.st_ctim, sizeof file.st_ctim);
        bytes += tensor->bytes;
    }
    *stamp = hash_hex(hasher_finish(hasher));
    return has_settled && bytes > NOTED_BYTES;
}

bool content_of_part(ModelSource *source, const char *component, json_t *notes, Hash *content, Error *error) {
    const TensorFiles *files;
    Hash parts[2]; // the fingerprint, which covers the config; and the weights
    if (!model_source_tensors(source, component, &files, error) ||
        !model_source_fingerprint(source, component, &parts[0], error))
        return false;
    HashText stamp;
    bool may_note = stamp_files(files, parts[0], &stamp);
    const char *noted = json_string_value(json_object_get(notes, stamp.text));
    if (!(noted && hash_from_hex(noted, &parts[1])) && !weight_files_hash_content(files, &parts[1], error))
        return false;
    if (may_note)
        json_object_set_new(notes, stamp.text, json_string(hash_hex(parts[1]).text));
    *content = hash_bytes(parts, sizeof parts);
    model_source_add_borrowed_config(source, component, content);
    return true;
}
