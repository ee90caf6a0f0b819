#include "model_files/contents.h"

#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "model_files/weight_files.h"

#include <unistd.h>

static bool recall(const json_t *notes, const FileStamp *stamp, Hash *content) {
    const char *noted = json_get_string(notes, hash_hex(stamp->hash).text);
    return noted && hash_from_hex(noted, content);
}

static void note(json_t *notes, const FileStamp *stamp, Hash content) {
    if (file_stamp_deserves_note(stamp))
        json_object_set_new(notes, hash_hex(stamp->hash).text, json_string(hash_hex(content).text));
}

bool content_of_file(const char *path, json_t *notes, Hash *content, Error *error) {
    int fd;
    int64_t bytes;
    if (!file_open(path, &fd, &bytes, error))
        return false;
    FileStamp stamp = {.hash = hash_string(path_name(path))};
    file_stamp_add(&stamp, fd, bytes);
    close(fd);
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
    FileStamp stamp = weight_files_stamp(files, parts[0]);
    bool is_noted = recall(notes, &stamp, &parts[1]);
    if (!is_noted && stamp.bytes > GIB)
        log_note("reading the %s's %s once, to know it by its content", component,
                 format_bytes(stamp.bytes).text);
    if (!is_noted && !weight_files_hash_content(files, &parts[1], error))
        return false;
    note(notes, &stamp, parts[1]);
    *content = hash_bytes(parts, sizeof parts);
    model_source_add_borrowed_config(source, component, content);
    return true;
}
