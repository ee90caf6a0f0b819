#include "dataset/files/musubi_files.h"

#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/words.h"
#include "dataset/captions/table_text.h"
#include "image/format.h"

#define CONTROL_KEY "control_path"

typedef struct {
    long number;
    const void *item;
} Numbered;

static int compare_numbered(const void *a, const void *b) {
    long first = ((const Numbered *)a)->number, second = ((const Numbered *)b)->number;
    return (first > second) - (first < second);
}

// The number that is the first `length` bytes of `text`, or -1.
static long number_of(const char *text, size_t length) {
    return length > 0 && strspn(text, "0123456789") == length ? strtol(text, NULL, 10) : -1;
}

static FoundFile find_listed(const char *table, const char *written, Pool *pool) {
    AUTO_FREE char *name = path_exists(written) ? string_copy(written) : text_replace(written, "\\", "/");
    AUTO_FREE char *table_folder = path_directory(table), *beside = path_join(table_folder, name);
    const char *shown = pool_copy(pool, path_exists(name) || !path_exists(beside) ? name : beside);
    AUTO_FREE char *given_folder = path_directory(shown), *folder = realpath(given_folder, NULL);
    return (FoundFile){
        .shown = shown,
        .path = pool_keep(pool, folder ? path_join(folder, path_name(shown)) : path_absolute(shown)),
        .problem = path_is_file(shown) ? NULL : "there is no such file; correct the table"};
}

static bool read_references(const char *table, json_t *row, Pool *pool, struct ListedReferences *references,
                            Error *error) {
    Numbered paths[SAMPLE_MAX_REFERENCES];
    const char *key;
    const json_t *value;
    json_object_foreach(row, key, value) {
        if (!string_starts_with(key, CONTROL_KEY))
            continue;
        const char *suffix = key + strlen(CONTROL_KEY);
        long number = *suffix == '_' ? number_of(suffix + 1, strlen(suffix + 1)) : *suffix ? -1 : 0;
        if (number < 0 || !json_is_string(value))
            return fail(error, "%.60s is no reference; write \"" CONTROL_KEY "_0\": \"FILE\"", key);
        if (references->count == SAMPLE_MAX_REFERENCES)
            return fail(error, "an image has at most %d references; leave some out", SAMPLE_MAX_REFERENCES);
        paths[references->count++] = (Numbered){number, json_string_value(value)};
    }
    qsort(paths, (size_t)references->count, sizeof *paths, compare_numbered);
    for (int i = 0; i < references->count; i++)
        references->files[i] = find_listed(table, paths[i].item, pool);
    return true;
}

// `seen` has each image's index. An image that comes again has another caption, which the table's reader
// keeps.
static bool add_row(const char *table, const char *line, Pool *pool, HashMap *seen, ListedFiles *listed,
                    Error *error) {
    json_error_t fault;
    json_auto_t *row = json_parse_bounded(line, (int64_t)strlen(line), 0, JSON_ROOM_SMALL, &fault);
    const char *name = json_get_string(row, "image_path");
    struct ListedReferences references = {0};
    if (!name)
        return fail(error, "it is not one JSON object with an \"image_path\"; write each image on a line");
    if (!read_references(table, row, pool, &references, error))
        return false;
    FoundFile image = find_listed(table, name, pool);
    int64_t count = listed->images.count, earlier = hash_map_add(seen, hash_string(image.path), count);
    if (earlier != HASH_MAP_ABSENT && earlier < count)
        return (!references.count && !listed->references[earlier].count) ||
               fail(error, "%.200s comes twice, and an image has one set of references; copy the file", name);
    APPEND(listed->references, count, references);
    APPEND(listed->images.files, listed->images.count, image);
    return true;
}

bool listed_files_load(const char *table, Pool *pool, ListedFiles *listed, Error *error) {
    *listed = (ListedFiles){.images.sources = pool_keep(pool, NEW(SourceFacts, 1))};
    AUTO_FREE_MAP HashMap seen = {0};
    TableText text;
    const char *line;
    bool ok = table_text_open(table, true, &text, error);
    for (size_t number = 1; ok && (ok = table_text_next(&text, &line, error)) && line; number++)
        ok = !line[strspn(line, " \t")] || add_row(table, line, pool, &seen, listed, error) ||
             fail_within(error, "line %zu", number);
    table_text_close(&text);
    pool_keep(pool, listed->images.files);
    pool_keep(pool, listed->references);
    return ok || fail_within(error, "%s", table);
}

void listed_files_assign(const ListedFiles *listed, SubsetImage *images, int64_t count, ImageProbe *probe) {
    SubsetImage *image = images;
    for (int64_t row = 0; row < listed->images.count && image < images + count; row++) {
        if (strcmp(listed->images.files[row].path, image->found.path) != 0)
            continue;
        const struct ListedReferences *references = &listed->references[row];
        if (references->count)
            image->reference_count = 0; // in place of those from a --reference-dir
        for (int i = 0; i < references->count; i++)
            image->references[image->reference_count++] = image_probe_add(probe, &references->files[i]);
        image++;
    }
}

// The folder's files that end in _N and have no image's stem, in the order of N. The caller frees the list.
static Numbered *list_numbered(const ReferenceFolder *folder, const HashMap *stems, int64_t *count) {
    Numbered *list = NEW(Numbered, folder->count);
    for (const struct ReferenceFile *file = folder->files; file < folder->files + folder->count; file++) {
        const char *name = path_name(file->found.shown);
        const char *end = name + path_stem_bytes(name), *mark = memrchr(name, '_', (size_t)(end - name));
        long number = mark ? number_of(mark + 1, (size_t)(end - mark - 1)) : -1;
        if (number >= 0 && !hash_map_has(stems, hash_bytes(name, end - name)) && file->found.depth == 0)
            list[(*count)++] = (Numbered){number, file};
    }
    qsort(list, (size_t)*count, sizeof *list, compare_numbered);
    return list;
}

void references_assign_numbered(const ReferenceFolders *folders, SubsetImage *images, int64_t count,
                                ImageProbe *probe, Pool *pool) {
    StringList names = images->subset->reference_folders;
    AUTO_FREE_MAP HashMap by_stem = {0};
    for (int64_t i = 0; i < count; i++) {
        const char *name = path_name(images[i].found.shown);
        if (image_has_picture_name(name))
            hash_map_set(&by_stem, hash_bytes(name, path_stem_bytes(name)), i);
    }
    for (int64_t k = 0; k < names.count; k++) {
        ReferenceFolder *folder =
            &folders->items[hash_map_get(&folders->by_name, hash_string(names.items[k]))];
        int64_t file_count = 0;
        AUTO_FREE Numbered *files = list_numbered(folder, &by_stem, &file_count);
        for (int64_t i = 0; i < file_count; i++) {
            struct ReferenceFile *file = (struct ReferenceFile *)files[i].item;
            const char *name = path_name(file->found.shown);
            int64_t index = hash_map_get(&by_stem, hash_bytes(name, strrchr(name, '_') - name));
            if (index == HASH_MAP_ABSENT)
                continue;
            SubsetImage *image = &images[index];
            file->is_paired = folder->is_used = true;
            if (image->reference_count < SAMPLE_MAX_REFERENCES)
                image->references[image->reference_count++] = image_probe_add(probe, &file->found);
            else
                image->found.problem = pool_format(
                    pool, "it has over the limit of %d references; leave some out", SAMPLE_MAX_REFERENCES);
        }
    }
}
