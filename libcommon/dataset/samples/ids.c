#include "dataset/samples/ids.h"

#include "base/files.h"
#include "base/memory.h"

#include <ctype.h>

enum { NAME_LETTERS = 40, HASH_DIGITS = 8 };

typedef struct {
    Pool stems;      // ids without their resolution
    HashMap by_path; // indices into `stems`
    HashMap taken;   // a set of stems
} SampleIds;

// Takes `stem`.
static void reserve(SampleIds *ids, Hash path, char *stem) {
    hash_map_set(&ids->by_path, path, ids->stems.count);
    hash_map_set(&ids->taken, hash_string(stem), 0);
    pool_keep(&ids->stems, stem);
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

bool name_starts_with_id(const char *name) {
    const char *hash = name + strcspn(name, "-.");
    if (hash == name || *hash++ != '-' || strspn(hash, "0123456789abcdef") != HASH_DIGITS ||
        hash[HASH_DIGITS] != '-')
        return false;
    const char *resolution = hash + HASH_DIGITS + 1;
    size_t digits = strspn(resolution, "0123456789_");
    return digits > 0 && strcspn(resolution, ".") == digits;
}

static const char *stem_of(SampleIds *ids, const char *path) {
    Hash key = hash_string(path);
    int64_t known = hash_map_get(&ids->by_path, key);
    if (known >= 0 && known < ids->stems.count)
        return ids->stems.items[known];
    char *stem = make_stem(path, 2);
    for (int64_t parts = 3; hash_map_has(&ids->taken, hash_string(stem)); parts++) {
        free(stem);
        stem = make_stem(path, parts);
    }
    reserve(ids, key, stem);
    return stem;
}

void sample_ids_assign(Sample *samples, int64_t count, const SampleList *previous, const HashMap *listed,
                       Pool *pool) {
    SampleIds ids = {0};
    for (const Sample *old = previous->samples; old < previous->samples + previous->count; old++) {
        const char *dash = strrchr(old->id, '-');
        Hash path = hash_string(old->path);
        if (dash && (!listed || hash_map_has(listed, path)))
            reserve(&ids, path, string_format("%.*s", (int)(dash - old->id), old->id));
    }
    AUTO_FREE_MAP HashMap uses = {0};
    for (Sample *sample = samples; sample < samples + count; sample++) {
        char *id = string_format("%s-%d", stem_of(&ids, sample->path), sample->resolution);
        Hash key = hash_string(id);
        int64_t use = max_i64(hash_map_get(&uses, key), 0) + 1;
        hash_map_set(&uses, key, use);
        if (use > 1)
            string_append(&id, "_%lld", (long long)use);
        sample->id = pool_keep(pool, id);
    }
    pool_free(&ids.stems);
    hash_map_free(&ids.by_path);
    hash_map_free(&ids.taken);
}
