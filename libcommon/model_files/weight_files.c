#include "model_files/weight_files.h"

#include "base/files.h"
#include "base/inputs.h"
#include "base/json.h"
#include "base/memory.h"

// Adds the path of each shard that the index names, once.
static bool list_shards(const JsonFile *index, char ***paths, int64_t *count, char **missing, Error *error) {
    json_t *map = json_object_get(index->root, "weight_map"), *seen = json_object(), *value;
    bool valid = json_object_size(map) > 0;
    AUTO_FREE char *directory = path_directory(index->path);
    const char *tensor;
    json_object_foreach(map, tensor, value) {
        const char *shard = json_string_value(value);
        valid = valid && shard && !strchr(shard, '/');
        if (!valid || json_object_get(seen, shard))
            continue;
        json_object_set_new(seen, shard, json_true());
        char *path = path_join(directory, shard);
        inputs_add(path);
        APPEND(*paths, *count, path);
        if (!*missing && !path_exists(path))
            *missing = string_copy(shard);
    }
    json_decref(seen);
    if (valid)
        return !*missing;
    free(*missing);
    *missing = NULL;
    return fail(error, "%s has no weight_map of tensors to the files beside it; download it again",
                index->path);
}

static bool check_against_index(const JsonFile *index, const TensorFiles *files, Error *error) {
    const char *tensor;
    json_t *shard;
    json_object_foreach(json_object_get(index->root, "weight_map"), tensor, shard) {
        if (!tensor_files_find(files, tensor))
            return fail(error, "%s puts tensor %.200s in %s, which lacks it; download both again",
                        index->path, tensor, json_string_value(shard));
    }
    return true;
}

bool weight_files_open(const char *path, TensorFiles **files, char **missing, Error *error) {
    *files = NULL;
    *missing = NULL;
    if (!path_has_suffix(path, ".json"))
        return tensor_files_open(path, files, error);
    JsonFile index;
    AUTO_FREE char **paths = NULL, *directory = path_directory(path);
    int64_t count = 0;
    bool ok = json_file_load(path, &index, error) && list_shards(&index, &paths, &count, missing, error) &&
              tensor_files_open_shards(directory, (const char *const *)paths, count, files, error) &&
              check_against_index(&index, *files, error);
    if (!ok) {
        tensor_files_close(*files);
        *files = NULL;
    }
    for (int64_t i = 0; i < count; i++)
        free(paths[i]);
    json_file_close(&index);
    return ok;
}

static bool has_pickle(const char *directory, const char *stem) {
    const char *pickle_stem = strcmp(stem, "model") ? stem : "pytorch_model";
    AUTO_FREE char *path = string_format("%s/%s.bin", directory, pickle_stem);
    bool found = path_exists(path);
    string_append(&path, ".index.json");
    found = found || path_exists(path);
    return found;
}

bool weight_files_open_in(const char *directory, const char *stem, TensorFiles **files, char **missing,
                          Error *error) {
    static const char *const endings[] = {"safetensors.index.json",      "safetensors",
                                          "safetensors.index.fp16.json", "fp16.safetensors",
                                          "safetensors.index.bf16.json", "bf16.safetensors"};
    *missing = NULL;
    for (int i = 0; i < COUNT_OF(endings); i++) {
        // Of an index and a single file, diffusers takes the first and transformers the second.
        int next = strcmp(stem, "model") ? i : i ^ 1;
        // A download of one variant often brings the other's index too, without its shards.
        char *path = string_format("%s/%s.%s", directory, stem, endings[next]), *shard = NULL;
        bool exists = path_exists(path), ok = exists && weight_files_open(path, files, &shard, error);
        free(path);
        if (exists && !shard) {
            free(*missing);
            *missing = NULL;
            return ok;
        }
        if (*missing)
            free(shard);
        else
            *missing = shard;
    }
    if (!*missing && has_pickle(directory, stem))
        return fail(
            error,
            "%s has its weights only as a PyTorch pickle (.bin), which is not read; get %s.safetensors",
            directory, stem);
    if (!*missing)
        *missing = string_format("%s.safetensors", stem);
    return false;
}

static bool is_optional(const char *name) {
    static const char *const endings[] = {"position_ids", "logit_scale", "embed_tokens.weight",
                                          "text_projection.weight"};
    for (int i = 0; i < COUNT_OF(endings); i++)
        if (path_has_suffix(name, endings[i]))
            return true;
    return false;
}

bool weight_files_hash(const TensorFiles *files, WeightChoice choice, Hasher *hasher, Error *error) {
    enum { SAMPLE_BYTES = 1024, SAMPLES = 3 };
    for (int64_t i = 0; i < tensor_files_count(files); i++) {
        const TensorInfo *tensor = tensor_files_at(files, i);
        if (choice == WEIGHTS_NEEDED && is_optional(tensor->name))
            continue;
        if (tensor->scale != 1)
            hasher_add(hasher, &tensor->scale, sizeof tensor->scale);
        hasher_add_string(hasher, tensor->name);
        hasher_add_string(hasher, tensor->stored_type);
        hasher_add_string(hasher, format_shape(tensor->rank, tensor->shape).text);
        char sample[SAMPLE_BYTES];
        int64_t bytes = min_i64(SAMPLE_BYTES, tensor->bytes);
        for (int part = 0; part < (bytes < tensor->bytes ? SAMPLES : 1); part++) {
            int64_t first = (tensor->bytes - bytes) * part / (SAMPLES - 1);
            if (!tensor_read_stored(tensor, first, bytes, sample, error))
                return false;
            hasher_add(hasher, sample, bytes);
        }
    }
    return true;
}

bool weight_files_hash_content(const TensorFiles *files, Hash *hash, Error *error) {
    enum { CHUNK_BYTES = 256 << 10 };
    AUTO_FREE char *chunk = NEW(char, CHUNK_BYTES);
    Hasher *hasher = hasher_new();
    bool ok = true;
    for (int64_t i = 0; ok && i < tensor_files_count(files); i++) {
        const TensorInfo *tensor = tensor_files_at(files, i);
        if (is_optional(tensor->name) && strcmp(tensor->name, "text_projection.weight") != 0)
            continue;
        hasher_add(hasher, &tensor->scale, sizeof tensor->scale);
        for (int64_t first = 0; ok && first < tensor->bytes; first += CHUNK_BYTES) {
            int64_t bytes = min_i64(CHUNK_BYTES, tensor->bytes - first);
            ok = tensor_read_stored(tensor, first, bytes, chunk, error);
            hasher_add(hasher, chunk, bytes);
        }
    }
    *hash = hasher_finish(hasher);
    return ok;
}

FileStamp weight_files_stamp(const TensorFiles *files, Hash fingerprint) {
    FileStamp stamp = {.hash = fingerprint};
    for (int64_t i = 0; i < tensor_files_count(files); i++)
        file_stamp_add(&stamp, tensor_files_at(files, i)->fd, tensor_files_at(files, i)->bytes);
    return stamp;
}
