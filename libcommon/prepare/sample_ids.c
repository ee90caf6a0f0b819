#include "prepare/sample_ids.h"

#include "base/files.h"
#include "base/memory.h"

#include <ctype.h>

enum { NAME_LETTERS = 40, HASH_DIGITS = 8 };

static void reserve(SampleIds *ids, const char *path, const char *stem, size_t length) {
    json_object_set_new_nocheck(ids->stems, path, json_stringn_nocheck(stem, length));
    json_object_setn_new_nocheck(ids->taken, stem, length, json_true());
}

SampleIds sample_ids_new(const SampleList *previous) {
    SampleIds ids = {json_object(), json_object()};
    for (int64_t i = 0; i < previous->count; i++) {
        const char *id = previous->samples[i].id, *dash = strrchr(id, '-');
        if (dash)
            reserve(&ids, previous->samples[i].path, id, (size_t)(dash - id));
    }
    return ids;
}

void sample_ids_free(SampleIds *ids) {
    json_decref(ids->stems);
    json_decref(ids->taken);
    *ids = (SampleIds){0};
}

void sample_ids_keep_only(SampleIds *ids, const json_t *listed) {
    const char *path;
    json_t *stem;
    void *next;
    json_object_foreach_safe(ids->stems, next, path, stem) {
        if (json_object_get(listed, path))
            continue;
        json_object_del(ids->taken, json_string_value(stem));
        json_object_del(ids->stems, path);
    }
}

static const char *last_parts(const char *path, int64_t parts) {
    const char *start = path + strlen(path);
    while (start > path && (start[-1] != '/' || --parts > 0))
        start--;
    return start;
}

static char *make_stem(const char *path, int64_t parts) {
    const char *name = path_name(path), *dot = strrchr(name, '.');
    char letters[NAME_LETTERS + 1] = "";
    int length = 0;
    for (const char *c = name; *c && c != dot && length < NAME_LETTERS; c++)
        if (isalnum((unsigned char)*c))
            letters[length++] = *c;
        else if (length > 0 && letters[length - 1] != '_')
            letters[length++] = '_';
    Hasher *hasher = hasher_new();
    hasher_add_string(hasher, last_parts(path, parts));
    hasher_add_int(hasher, parts);
    return string_format("%s-%.*s", length ? letters : "image", HASH_DIGITS,
                         hash_hex(hasher_finish(hasher)).text);
}

char *sample_id(SampleIds *ids, const char *path, int resolution) {
    for (int64_t parts = 2; !json_object_get(ids->stems, path); parts++) {
        char *stem = make_stem(path, parts);
        if (!json_object_get(ids->taken, stem))
            reserve(ids, path, stem, strlen(stem));
        free(stem);
    }
    return string_format("%s-%d", json_string_value(json_object_get(ids->stems, path)), resolution);
}
