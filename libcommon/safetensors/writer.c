// The writing half of safetensors.h.
#include "base/files.h"
#include "base/finite.h"
#include "base/json.h"
#include "base/memory.h"
#include "safetensors/safetensors.h"

#include <assert.h>
#include <endian.h>

typedef struct {
    char *name;
    DType type;
    int64_t missing; // elements still to come
} Declared;

struct TensorWriter {
    char *path;
    json_t *header;
    int64_t data_bytes;
    Declared *tensors;
    int64_t count, current;
    bool allows_non_finite;
    Hasher *hasher; // NULL unless a checksum is wanted
    Hash *checksum;
    AtomicFile file; // its path is NULL until the header is written
};

TensorWriter *tensor_writer_new(const char *path) {
    TensorWriter *writer = NEW(TensorWriter, 1);
    writer->path = string_copy(path);
    writer->header = json_object();
    return writer;
}

void tensor_writer_allow_non_finite(TensorWriter *writer) {
    writer->allows_non_finite = true;
}

void tensor_writer_checksum(TensorWriter *writer, Hash *checksum) {
    assert(!writer->file.path && !writer->hasher);
    writer->hasher = hasher_new();
    writer->checksum = checksum;
}

void tensor_writer_metadata(TensorWriter *writer, const char *key, const char *value) {
    assert(!writer->file.path && value);
    if (!json_object_get(writer->header, "__metadata__"))
        json_object_set_new(writer->header, "__metadata__", json_object());
    json_object_set_new(json_object_get(writer->header, "__metadata__"), key, json_text(value));
}

void tensor_writer_add_metadata(TensorWriter *writer, json_t *strings) {
    const char *key;
    const json_t *value;
    json_object_foreach(strings, key, value) {
        tensor_writer_metadata(writer, key, json_string_value(value));
    }
}

void tensor_writer_declare(TensorWriter *writer, const char *name, DType type, int rank,
                           const int64_t *shape) {
    assert(!writer->file.path && rank <= TENSOR_MAX_RANK && !json_object_get(writer->header, name));
    json_t *sides = json_array();
    int64_t count = 1;
    for (int i = 0; i < rank; i++) {
        json_array_append_new(sides, json_integer(shape[i]));
        count *= shape[i];
    }
    json_int_t begin = writer->data_bytes;
    writer->data_bytes += count * dtype_bytes(type);
    json_object_set_new(writer->header, name,
                        json_pack("{s:s, s:o, s:[I,I]}", "dtype", tensor_stored_type(type), "shape", sides,
                                  "data_offsets", begin, (json_int_t)writer->data_bytes));
    APPEND(writer->tensors, writer->count, (Declared){string_copy(name), type, count});
}

static bool write_bytes(TensorWriter *writer, const void *data, int64_t bytes, Error *error) {
    if (writer->hasher)
        hasher_add(writer->hasher, data, bytes);
    return atomic_file_write(&writer->file, data, bytes, error);
}

static bool start(TensorWriter *writer, Error *error) {
    if (writer->file.path)
        return true;
    AUTO_FREE char *text = memory_required(json_dumps(writer->header, JSON_COMPACT));
    // Padded, so that readers which map the file find the data aligned.
    int64_t length = round_up((int64_t)strlen(text), 8);
    string_append(&text, "%8s", "");
    uint64_t stored_length = htole64((uint64_t)length);
    return atomic_file_open(&writer->file, writer->path, error) &&
           write_bytes(writer, &stored_length, sizeof stored_length, error) &&
           write_bytes(writer, text, length, error);
}

// Takes up to `wanted` elements from the first tensor that is not yet whole, which becomes the current one.
static int64_t take(TensorWriter *writer, int64_t wanted) {
    while (writer->current < writer->count && writer->tensors[writer->current].missing == 0)
        writer->current++;
    assert(writer->current < writer->count);
    Declared *tensor = &writer->tensors[writer->current];
    int64_t taken = min_i64(wanted, tensor->missing);
    tensor->missing -= taken;
    return taken;
}

static bool is_storable(const TensorWriter *writer, const void *data, DType type, int64_t count) {
    return writer->allows_non_finite || values_are_finite(data, type, count);
}

static bool write_converted(TensorWriter *writer, const char *data, DType type, int64_t count, Error *error) {
    const char *name = writer->tensors[writer->current].name;
    DType stored = writer->tensors[writer->current].type;
    if (!is_storable(writer, data, type, count))
        return fail(
            error,
            "cannot write %s: %s has a value that is not finite; check the weights that it came from, "
            "or if training diverged, lower --learning-rate",
            writer->path, name);
    if (stored == type)
        return write_bytes(writer, data, count * dtype_bytes(type), error);
    float chunk[16 * KIB];
    int64_t step = (int64_t)sizeof chunk / dtype_bytes(stored);
    for (int64_t done = 0; done < count; done += step) {
        int64_t part = min_i64(step, count - done);
        dtype_convert(chunk, stored, data + done * dtype_bytes(type), type, part);
        if (!is_storable(writer, chunk, stored, part))
            return fail(error,
                        "cannot write %s: %s has a value that is too large for %s; save it in a wider type",
                        writer->path, name, dtype_name(stored));
        if (!write_bytes(writer, chunk, part * dtype_bytes(stored), error))
            return false;
    }
    return true;
}

bool tensor_writer_append(TensorWriter *writer, const void *data, DType type, int64_t count, Error *error) {
    bool ok = start(writer, error);
    for (int64_t done = 0; ok && done < count;) {
        int64_t part = take(writer, count - done);
        ok = write_converted(writer, (const char *)data + done * dtype_bytes(type), type, part, error);
        done += part;
    }
    return ok;
}

bool tensor_writer_copy(TensorWriter *writer, const TensorInfo *tensor, Error *error) {
    enum { COPY_ELEMENTS = 1 << 20 };
    AUTO_FREE float *piece = NEW(float, COPY_ELEMENTS);
    bool ok = true;
    for (int64_t first = 0; ok && first < tensor->count; first += COPY_ELEMENTS) {
        int64_t count = min_i64(COPY_ELEMENTS, tensor->count - first);
        ok = tensor_read(tensor, first, count, piece, tensor->type, error) &&
             tensor_writer_append(writer, piece, tensor->type, count, error);
    }
    return ok;
}

bool tensor_writer_skip(TensorWriter *writer, int64_t count, Error *error) {
    assert(!writer->hasher);
    bool ok = start(writer, error);
    while (ok && count > 0) {
        int64_t part = take(writer, count);
        ok =
            atomic_file_skip(&writer->file, part * dtype_bytes(writer->tensors[writer->current].type), error);
        count -= part;
    }
    return ok;
}

bool tensor_writer_commit(TensorWriter *writer, Error *error) {
    for (int64_t i = 0; i < writer->count; i++)
        assert(writer->tensors[i].missing == 0);
    if (!start(writer, error))
        return false;
    if (writer->hasher)
        *writer->checksum = hasher_finish(writer->hasher);
    writer->hasher = NULL;
    return atomic_file_commit(&writer->file, error);
}

void tensor_writer_close(TensorWriter *writer) {
    if (!writer)
        return;
    atomic_file_close(&writer->file);
    json_decref(writer->header);
    if (writer->hasher)
        hasher_finish(writer->hasher);
    for (int64_t i = 0; i < writer->count; i++)
        free(writer->tensors[i].name);
    free(writer->tensors);
    free(writer->path);
    free(writer);
}
