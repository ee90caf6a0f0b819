#include "safetensors/safetensors.h"

#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "base/pool.h"

#include <assert.h>
#include <endian.h>
#include <inttypes.h>
#include <stdio.h>

// A header takes up to five times its size to parse. That of a whole pipeline in one file is 0.3 MiB.
enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 32 * MIB };

typedef struct {
    char *path;
    int fd;
    json_t *header; // holds the tensors' names
} Shard;

struct TensorFiles {
    Pool pool; // the label, the paths, and the names that tensor_files_replace gave
    char *label;
    Shard *shards;
    int64_t shard_count;
    TensorInfo *tensors; // sorted by name
    int64_t count;
};

const char *tensor_stored_type(DType type) {
    static const char *const names[] = {"F32", "BF16", "F16", "I32", "U8"};
    return names[type];
}

// Every other type has its width in its name (I64, F8_E4M3), but for BOOL. 0 if it is unknown.
static int64_t stored_bits(const char *name) {
    int64_t bits = strcmp(name, "BOOL") ? strtoll(name + strcspn(name, "123456789"), NULL, 10) : 8;
    return bits <= 128 ? bits : 0;
}

ShapeText format_shape(int rank, const int64_t *shape) {
    ShapeText result = {"["};
    size_t length = 1;
    for (int i = 0; i < rank; i++)
        length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%" PRId64,
                                   i ? ", " : "", shape[i]);
    result.text[length] = ']';
    return result;
}

static bool read_size(const json_t *list, size_t index, int64_t *size) {
    const json_t *value = json_array_get(list, index);
    *size = json_integer_value(value);
    return json_is_integer(value) && *size >= 0;
}

// Says what is wrong with a header's entry, or gives NULL.
static const char *read_entry(const json_t *entry, int64_t data_offset, TensorInfo *tensor) {
    const json_t *shape = json_object_get(entry, "shape"), *range = json_object_get(entry, "data_offsets");
    tensor->stored_type = json_get_string(entry, "dtype");
    if (!tensor->stored_type)
        return "has no type";
    tensor->fp8 = !strcmp(tensor->stored_type, "F8_E4M3")   ? FP8_E4M3
                  : !strcmp(tensor->stored_type, "F8_E5M2") ? FP8_E5M2
                                                            : FP8_NONE;
    for (DType type = DTYPE_F32; type <= DTYPE_U8; type++) {
        if (!strcmp(tensor->fp8 ? "BF16" : tensor->stored_type, tensor_stored_type(type))) {
            tensor->has_type = true;
            tensor->type = type;
        }
    }
    if (!json_is_array(shape) || json_array_size(shape) > TENSOR_MAX_RANK)
        return "has no shape, or one of too many dimensions";
    tensor->rank = (int)json_array_size(shape);
    tensor->count = 1;
    for (int i = 0; i < tensor->rank; i++)
        if (!read_size(shape, (size_t)i, &tensor->shape[i]) ||
            __builtin_mul_overflow(tensor->count, tensor->shape[i], &tensor->count))
            return "has an impossible shape";
    int64_t begin, end, bits;
    if (json_array_size(range) != 2 || !read_size(range, 0, &begin) || !read_size(range, 1, &end) ||
        end < begin || end > INT64_MAX / 16)
        return "has impossible offsets";
    tensor->offset = data_offset + begin;
    tensor->bytes = end - begin;
    int64_t element_bits = stored_bits(tensor->stored_type);
    if (element_bits &&
        (__builtin_mul_overflow(tensor->count, element_bits, &bits) || bits != 8 * tensor->bytes))
        return "has a size that does not match its shape";
    return NULL;
}

static bool refuse_other_formats(const char *path, const char *start, Error *error) {
    if (string_starts_with(start, LFS_POINTER_START))
        return fail(error, "%s is a Git LFS pointer, not the weights; run 'git lfs pull' in its repository",
                    path);
    bool is_pickle = !strncmp(start, "PK\3\4", 4) || (start[0] == '\x80' && start[1] >= 2 && start[1] <= 5);
    if (is_pickle || !strncmp(start, "GGUF", 4))
        return fail(error, "%s %s, which is not read; use its safetensors form", path,
                    is_pickle ? "is a PyTorch pickle" : "is a GGUF file");
    return fail(error, "%s is not a safetensors file; check the path, or download it again", path);
}

static bool fail_cut_short(const char *path, int64_t found, int64_t needed, Error *error) {
    return fail(error, "%s is cut short: it has %" PRId64 " of %" PRId64 " bytes; download or copy it again",
                path, found, needed);
}

static bool read_header(Shard *shard, int64_t file_bytes, int64_t *data_offset, Error *error) {
    char start[32] = "";
    if (!file_read_at(shard->fd, shard->path, start, min_i64(sizeof start - 1, file_bytes), 0, error))
        return false;
    if (file_bytes <= LENGTH_BYTES)
        return fail(error, "%s is cut short: it has no header; download or copy it again", shard->path);
    int64_t length;
    memcpy(&length, start, sizeof length);
    length = (int64_t)le64toh(length);
    if (start[LENGTH_BYTES] != '{' || length < 0 || length > UINT32_MAX)
        return refuse_other_formats(shard->path, start, error);
    if (length > MAX_HEADER_BYTES)
        return fail(error,
                    "%s claims a header of %s, above the limit of %s; download it again, or save it with "
                    "less metadata",
                    shard->path, format_bytes(length).text, format_bytes(MAX_HEADER_BYTES).text);
    *data_offset = LENGTH_BYTES + length;
    if (*data_offset > file_bytes)
        return fail_cut_short(shard->path, file_bytes, *data_offset, error);
    AUTO_FREE char *text = NEW(char, length);
    if (!file_read_at(shard->fd, shard->path, text, length, LENGTH_BYTES, error))
        return false;
    json_error_t fault;
    shard->header =
        json_parse_bounded(text, length, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, JSON_ROOM_DOCUMENT, &fault);
    return shard->header || fail(error, "%s is damaged: its header is not valid (%s); download it again",
                                 shard->path, fault.text);
}

static int compare_offsets(const void *left, const void *right) {
    const TensorInfo *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static int compare_names(const void *left, const void *right) {
    return strcmp(((const TensorInfo *)left)->name, ((const TensorInfo *)right)->name);
}

static bool add_shard(TensorFiles *files, const char *path, Error *error) {
    Shard *shard = &files->shards[files->shard_count++];
    shard->path = pool_copy(&files->pool, path);
    int64_t file_bytes, end = 0, first = files->count;
    if (!file_open(path, &shard->fd, &file_bytes, error) || !read_header(shard, file_bytes, &end, error))
        return false;
    const char *name;
    json_t *entry;
    json_object_foreach(shard->header, name, entry) {
        if (!strcmp(name, "__metadata__"))
            continue;
        TensorInfo tensor = {.name = name, .scale = 1, .path = shard->path, .fd = shard->fd};
        const char *fault = read_entry(entry, end, &tensor);
        if (fault)
            return fail(error, "%s is damaged: tensor %.200s %s; download it again", path, name, fault);
        APPEND(files->tensors, files->count, tensor);
    }
    // The format has the tensors fill the file exactly.
    if (files->count > first)
        qsort(files->tensors + first, (size_t)(files->count - first), sizeof(TensorInfo), compare_offsets);
    for (int64_t i = first; i < files->count; i++) {
        if (files->tensors[i].offset != end)
            return fail(error,
                        "%s is damaged: tensor %.200s overlaps another or follows a gap; download it again",
                        path, files->tensors[i].name);
        end += files->tensors[i].bytes;
    }
    if (end > file_bytes)
        return fail_cut_short(path, file_bytes, end, error);
    return end == file_bytes ||
           fail(error, "%s is damaged: %" PRId64 " bytes follow its last tensor; download it again", path,
                file_bytes - end);
}

static bool sort_by_name(TensorFiles *files, Error *error) {
    if (files->count)
        qsort(files->tensors, (size_t)files->count, sizeof(TensorInfo), compare_names);
    for (int64_t i = 1; i < files->count; i++) {
        const TensorInfo *a = &files->tensors[i - 1], *b = &files->tensors[i];
        if (compare_names(a, b))
            continue;
        if (a->fd == b->fd)
            return fail(error, "%s has tensor %.200s under two names; use a file with one", a->path, a->name);
        return fail(error, "tensor %.200s is in both %s and %s; download the shards again", a->name, a->path,
                    b->path);
    }
    return true;
}

bool tensor_files_replace(TensorFiles *files, TensorInfo *tensors, int64_t count, Error *error) {
    for (int64_t i = 0; i < count; i++)
        pool_keep(&files->pool, (char *)tensors[i].name);
    free(files->tensors);
    files->tensors = tensors;
    files->count = count;
    return sort_by_name(files, error);
}

bool tensor_files_open_shards(const char *label, const char *const *paths, int64_t count, TensorFiles **files,
                              Error *error) {
    TensorFiles *opened = NEW(TensorFiles, 1);
    opened->label = pool_copy(&opened->pool, label);
    opened->shards = NEW(Shard, count);
    bool ok = true;
    for (int64_t i = 0; ok && i < count; i++)
        ok = add_shard(opened, paths[i], error);
    ok = ok && sort_by_name(opened, error);
    if (!ok)
        tensor_files_close(opened);
    *files = ok ? opened : NULL;
    return ok;
}

bool tensor_files_open(const char *path, TensorFiles **files, Error *error) {
    return tensor_files_open_shards(path, &path, 1, files, error);
}

void tensor_files_close(TensorFiles *files) {
    if (!files)
        return;
    for (int64_t i = 0; i < files->shard_count; i++) {
        file_close_at(&files->shards[i].fd);
        json_decref(files->shards[i].header);
    }
    free(files->shards);
    free(files->tensors);
    pool_free(&files->pool);
    free(files);
}

const char *tensor_files_label(const TensorFiles *files) {
    return files->label;
}

int64_t tensor_files_count(const TensorFiles *files) {
    return files->count;
}

const TensorInfo *tensor_files_at(const TensorFiles *files, int64_t index) {
    assert(index >= 0 && index < files->count);
    return &files->tensors[index];
}

const TensorInfo *tensor_files_find(const TensorFiles *files, const char *name) {
    TensorInfo key = {.name = name};
    return files->count ? bsearch(&key, files->tensors, (size_t)files->count, sizeof key, compare_names)
                        : NULL;
}

const TensorInfo *tensor_files_find_format(const TensorFiles *files, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *name = string_vformat(format, arguments);
    va_end(arguments);
    return tensor_files_find(files, name);
}

const char *tensor_files_metadata(const TensorFiles *files, const char *key) {
    const char *value = NULL;
    for (int64_t i = 0; !value && i < files->shard_count; i++)
        value = json_get_string(json_object_get(files->shards[i].header, "__metadata__"), key);
    return value;
}

bool tensor_files_mention(const TensorFiles *files, const char *text) {
    for (int64_t i = 0; i < files->count; i++)
        if (strstr(files->tensors[i].name, text))
            return true;
    return false;
}

json_t *tensor_files_parse_metadata(const TensorFiles *files, const char *key) {
    const char *text = tensor_files_metadata(files, key);
    json_error_t fault;
    return text ? json_parse_bounded(text, (int64_t)strlen(text), 0, JSON_ROOM_SMALL, &fault) : NULL;
}

json_t *tensor_files_copy_metadata(const TensorFiles *files) {
    json_t *copy = json_object(), *value;
    const char *key;
    for (int64_t i = files->shard_count - 1; i >= 0; i--) {
        json_object_foreach(json_object_get(files->shards[i].header, "__metadata__"), key, value) {
            if (json_is_string(value))
                json_object_set(copy, key, value);
        }
    }
    return copy;
}
