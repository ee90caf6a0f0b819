#include "validate/contents.h"

#include "base/files.h"
#include "base/memory.h"
#include "models/weight_files.h"

#include <sys/stat.h>
#include <time.h>

// Smaller files are read each time.
#define NOTED_BYTES (4 * MIB)
// Within one tick of its file system's clock, a file can change again and keep its ctime.
enum { LONGEST_TICK_SECONDS = 2 };

// The state of some files, which names a note.
typedef struct {
    Hash hash;
    int64_t bytes;
    bool may_change;
} Stamp;

// Any write changes a file's ctime, and no program can set it back.
static void stamp_add(Stamp *stamp, const struct stat *file, int64_t bytes) {
    Hasher *hasher = hasher_new();
    hasher_add(hasher, &stamp->hash, sizeof stamp->hash);
    hasher_add_int(hasher, (int64_t)file->st_ino);
    hasher_add(hasher, &file->st_ctim, sizeof file->st_ctim);
    stamp->hash = hasher_finish(hasher);
    stamp->bytes += bytes;
    stamp->may_change |= file->st_ctim.tv_sec >= time(NULL) - LONGEST_TICK_SECONDS;
}

static bool recall(const json_t *notes, const Stamp *stamp, Hash *content) {
    const char *noted = json_string_value(json_object_get(notes, hash_hex(stamp->hash).text));
    return noted && hash_from_hex(noted, content);
}

static void note(json_t *notes, const Stamp *stamp, Hash content) {
    if (!stamp->may_change && stamp->bytes > NOTED_BYTES)
        json_object_set_new(notes, hash_hex(stamp->hash).text, json_string(hash_hex(content).text));
}

bool content_of_file(const char *path, json_t *notes, Hash *content, Error *error) {
    struct stat file = {0};
    Stamp stamp = {hash_bytes(path_name(path), (int64_t)strlen(path_name(path))),
                   .may_change = stat(path, &file) != 0};
    stamp_add(&stamp, &file, file.st_size);
    if (!recall(notes, &stamp, content) && !hash_file(path, content, error))
        return false;
    note(notes, &stamp, *content);
    return true;
}

bool content_of_part(ModelSource *source, const char *component, json_t *notes, Hash *content, Error *error) {
    const TensorFiles *files;
    Hash parts[2]; // the fingerprint, which covers the config; and the weights
    if (!model_source_tensors(source, component, &files, error) ||
        !model_source_fingerprint(source, component, &parts[0], error))
        return false;
    Stamp stamp = {.hash = parts[0]};
    for (int64_t i = 0; i < tensor_files_count(files); i++) {
        struct stat file = {0};
        stamp.may_change |= fstat(tensor_files_at(files, i)->fd, &file) != 0;
        stamp_add(&stamp, &file, tensor_files_at(files, i)->bytes);
    }
    if (!recall(notes, &stamp, &parts[1]) && !weight_files_hash_content(files, &parts[1], error))
        return false;
    note(notes, &stamp, parts[1]);
    *content = hash_bytes(parts, sizeof parts);
    model_source_add_borrowed_config(source, component, content);
    return true;
}
