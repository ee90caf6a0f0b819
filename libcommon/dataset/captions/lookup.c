#include "dataset/captions/lookup.h"

#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/tool.h"
#include "dataset/captions/table.h"

#include <string.h>

enum { NO_TABLE = -2 }; // not HASH_MAP_ABSENT

typedef struct {
    const char *path;
    const char *folder; // absolute, with a final slash
    CaptionTable parsed;
    json_t *matched; // a set of the keys that some image matched
    json_t *folded;  // its keys by their folded form, with null where two share one; made at the first need
    const char *problem;   // or NULL
    bool is_among_sources; // and not merely above them
} Table;

// The tables of one subset, loaded as its images need them.
typedef struct {
    const CaptionRule *rule;
    Pool *pool; // owns the strings here, and the images' problems
    Neighbours neighbours;
    Table *items;
    int64_t count;
    HashMap by_folder; // an index or NO_TABLE, for each folder that was searched
} Tables;

static int64_t load_table(Tables *tables, const char *path) {
    AUTO_FREE char *given = path_directory(path), *absolute = path_absolute(given);
    Table table = {pool_copy(tables->pool, path), pool_keep(tables->pool, path_join(absolute, "")),
                   .matched = json_object()};
    Error error;
    if (!caption_table_load(path, tables->rule->column, &table.parsed, &error))
        table.problem = pool_copy(tables->pool, error.message);
    APPEND(tables->items, tables->count, table);
    return tables->count - 1;
}

// The index of a folder's table, or NO_TABLE. `folder` is the start of a path, with its slash.
static int64_t table_in(Tables *tables, const char *folder, int length) {
    static const char *const names[] = {"metadata.jsonl", "metadata.csv", "metadata.tsv", "metadata.parquet"};
    Hash key = hash_bytes(folder, length);
    if (hash_map_has(&tables->by_folder, key))
        return hash_map_get(&tables->by_folder, key);
    neighbours_add_folder(&tables->neighbours, folder, length);
    int64_t index = NO_TABLE;
    for (int i = 0; index == NO_TABLE && i < COUNT_OF(names); i++) {
        AUTO_FREE char *path = string_format("%.*s%s", length, folder, names[i]);
        const char *rival,
            *found = path_exists(path) ? path : neighbours_find(&tables->neighbours, path, 0, &rival);
        if (found)
            index = load_table(tables, found);
    }
    hash_map_set(&tables->by_folder, key, index);
    return index;
}

static json_t *fold_keys(json_t *captions) {
    json_t *keys = json_object(), *row;
    const char *key;
    json_object_foreach(captions, key, row) {
        AUTO_FREE char *folded = name_folded(key);
        json_object_set_new_nocheck(keys, folded,
                                    json_object_get(keys, folded) ? json_null() : json_string_nocheck(key));
    }
    return keys;
}

// For a row that names `file` but for letter case: whether it is the exact name of another image.
static bool row_is_of_another_image(const Tables *tables, const Table *table, const char *key,
                                    const char *file) {
    AUTO_FREE char *named = path_join(table->folder, key),
                   *beside = string_format("%.*s%s", path_folder_bytes(file), file, path_name(key));
    return path_exists(named) ? !path_is_same(named, file)
                              : !string_starts_with(file, beside) &&
                                    neighbours_have_image(&tables->neighbours, beside, (int)strlen(beside));
}

// `name` is a path of `file`. A row may leave out the extension.
static const json_t *match_row(const Tables *tables, Table *table, const char *name, const char *file,
                               bool folded) {
    if (folded && !table->folded)
        table->folded = fold_keys(table->parsed.captions);
    const json_t *keys = folded ? table->folded : table->parsed.captions;
    AUTO_FREE char *sought = folded ? name_folded(name) : name_normalized(name);
    if (!json_object_get(keys, sought))
        sought[path_stem_bytes(sought)] = '\0';
    const char *key = folded ? json_get_string(keys, sought) : sought;
    const json_t *row = key && !(folded && row_is_of_another_image(tables, table, key, file))
                            ? json_object_get(table->parsed.captions, key)
                            : NULL;
    if (row)
        json_object_set_new_nocheck(table->matched, key, json_true());
    return row;
}

// A row's path is relative to the table, or absolute, or (unless the table lies above the image's source)
// relative to the source. Each is tried as it is, and then without letter case.
static const json_t *find_row(const Tables *tables, Table *table, const FoundFile *file, bool is_above) {
    AUTO_FREE char *absolute = path_absolute(file->shown);
    const char *names[] = {string_starts_with(absolute, table->folder) ? absolute + strlen(table->folder)
                                                                       : NULL,
                           absolute, is_above ? NULL : file->shown + file->source_bytes};
    const json_t *row = NULL;
    for (int i = 0; !row && !table->problem && i < 2 * COUNT_OF(names); i++)
        if (names[i / 2])
            row = match_row(tables, table, names[i / 2], file->shown, i % 2);
    return row;
}

typedef struct {
    const json_t *row;
    const char *problem; // of an unreadable table that might have had the row; or NULL
} Lookup;

static void search_table(const Tables *tables, Table *table, const FoundFile *file, bool is_above,
                         Lookup *lookup) {
    table->is_among_sources |= !is_above;
    lookup->row = find_row(tables, table, file, is_above);
    bool is_optional = !tables->rule->table && !tables->rule->column && table->parsed.unrelated &&
                       tables->rule->instance_prompt;
    if (table->problem && !is_above && !is_optional)
        lookup->problem = table->problem;
}

// Searches from the image's own folder up to its source; with `tables_above`, up to the start of its path.
static Lookup look_up(Tables *tables, const FoundFile *file, bool tables_above) {
    Lookup lookup = {0};
    int folder_bytes = path_folder_bytes(file->shown);
    neighbours_add_folder(&tables->neighbours, file->shown, folder_bytes);
    if (tables->rule->table) {
        search_table(tables, tables->items, file, false, &lookup);
        return lookup;
    }
    int top = tables_above ? file->shown[0] == '/' : file->source_bytes;
    for (int length = folder_bytes; !lookup.row && length >= top; length--) {
        if (length > 0 && file->shown[length - 1] != '/')
            continue;
        int64_t index = table_in(tables, file->shown, length);
        if (index >= 0 && index < tables->count)
            search_table(tables, &tables->items[index], file, length < file->source_bytes, &lookup);
    }
    return lookup;
}

static void warn_of_table(const Table *table) {
    if (table->problem) {
        log_warning("not read: %s", table->problem);
        return;
    }
    size_t unmatched = json_object_size(table->parsed.captions) - json_object_size(table->matched);
    const char *name;
    const json_t *row;
    json_object_foreach(table->parsed.captions, name, row) {
        if (table->is_among_sources && !json_object_get(table->matched, name)) {
            log_warning("%s has captions for files that are not among the images: %zu, starting with %.200s",
                        table->path, unmatched, name);
            return;
        }
    }
}

static void tables_free(Tables *tables) {
    for (Table *table = tables->items; table < tables->items + tables->count; table++) {
        json_decref(table->parsed.captions);
        json_decref(table->matched);
        json_decref(table->folded);
    }
    free(tables->items);
    neighbours_free(&tables->neighbours);
    hash_map_free(&tables->by_folder);
}

static void read_caption(const Tables *tables, SubsetImage *image, const json_t *row) {
    const CaptionRule *rule = tables->rule;
    image->unused |= image->subset->listed_only && !row;
    Error error;
    if (subset_image_is_used(image) &&
        !caption_read(image->found.shown, &tables->neighbours, row,
                      rule->instance_prompt ? rule->instance_prompt : image->folder_caption, rule,
                      &image->caption, &error)) {
#pragma omp critical(caption_problem)
        image->found.problem = pool_copy(tables->pool, error.message);
    }
    if (image->subset->captioned_only && subset_image_is_used(image) && !rule->instance_prompt &&
        !(image->caption.notes & CAPTION_OWN))
        image->found.problem = "it has no caption, and its trainer passes over such images; write one";
}

// One wrong encoding spoils many captions, so their images are not merely left out. A table that cannot be
// read stops the call only if an image needed it.
static void add_faults(const Tables *tables, const SubsetImage *image, Lookup lookup, json_t *faults) {
    if (image->caption.notes & CAPTION_NOT_TEXT)
        json_object_set_new_nocheck(faults, image->found.problem, json_true());
    if (lookup.problem && (tables->rule->table || tables->rule->column ||
                           (subset_image_is_used(image) && !(image->caption.notes & CAPTION_OWN))))
        json_object_set_new_nocheck(faults, lookup.problem, json_true());
}

// Whether it looks like a caption or a table, and is no image's and no table that was read. `image_names`
// holds the folded paths of the images, with and without the extension.
static bool is_stray(const Tables *tables, const HashMap *image_names, const char *path) {
    if (caption_table_has_extension(path) || strcasecmp(path_name(path), "metadata.json") == 0) {
        for (int64_t i = 0; i < tables->count; i++)
            if (path_is_same(tables->items[i].path, path))
                return false;
        return true;
    }
    if (!path_has_extension(path, "txt|caption") ||
        name_is_listed(path_name(path), "readme.txt|licence.txt|license.txt"))
        return false;
    int length = path_stem_bytes(path) - (path_has_suffix(path, ".txt.txt") ? 4 : 0);
    AUTO_FREE char *stem = string_format("%.*s", length, path);
    return !neighbours_have_image(&tables->neighbours, path, length) &&
           !hash_map_has(image_names, name_folded_key(stem));
}

// With a prompt to fall back on, a misnamed caption would otherwise go unnoticed.
static void warn_of_strays(const Tables *tables, const SubsetImage *items, int64_t count) {
    AUTO_FREE_MAP HashMap lacking_folders = {0}, image_names = {0}; // sets
    for (const SubsetImage *image = items; image < items + count; image++)
        if (subset_image_is_used(image) && !(image->caption.notes & CAPTION_OWN))
            hash_map_set(&lacking_folders, folder_key(image->found.shown), 0);
    if (lacking_folders.count == 0 || tables->neighbours.count == 0)
        return;
    for (const SubsetImage *image = items; image < items + count; image++) {
        AUTO_FREE char *stem = string_format("%.*s", path_stem_bytes(image->found.shown), image->found.shown);
        hash_map_set(&image_names, name_folded_key(stem), 0);
        hash_map_set(&image_names, name_folded_key(image->found.shown), 0);
    }
    const char *first = NULL;
    long long strays = 0;
    for (int64_t i = 0; i < tables->neighbours.count; i++) {
        const char *path = tables->neighbours.files[i].path;
        if (!hash_map_has(&lacking_folders, folder_key(path)) || !is_stray(tables, &image_names, path))
            continue;
        first = first && strcmp(first, path) < 0 ? first : path;
        strays++;
    }
    if (first)
        log_warning(
            "files that may hold captions lie unread beside images that lack one: %lld, starting with %s; "
            "name a caption as its image, and give a table with --metadata-file",
            strays, first);
}

// Adds to the set `faults` a message for each file that is to fail the call.
static void read_subset(SubsetImage *items, int64_t count, int threads, Pool *pool, json_t *faults) {
    Tables tables = {&items->subset->captions, .pool = pool};
    bool from_files = tables.rule->strategy == CAPTIONS_FROM_FILES;
    if (from_files && tables.rule->table)
        load_table(&tables, tables.rule->table);
    AUTO_FREE Lookup *lookups = NEW(Lookup, count);
    for (int64_t i = 0; from_files && i < count; i++)
        lookups[i] = look_up(&tables, &items[i].found, items->subset->tables_above);
#pragma omp parallel for num_threads(threads) schedule(dynamic, 16)
    for (int64_t i = 0; i < count; i++)
        if (!tool_stop_requested())
            read_caption(&tables, &items[i], lookups[i].row);
    for (int64_t i = 0; i < count; i++)
        add_faults(&tables, &items[i], lookups[i], faults);
    if (json_object_size(faults) == 0 && !tool_stop_requested()) {
        for (int64_t i = 0; i < tables.count; i++)
            warn_of_table(&tables.items[i]);
        warn_of_strays(&tables, items, count);
    }
    tables_free(&tables);
}

static bool check_faults(json_t *faults, Error *error) {
    size_t count = json_object_size(faults);
    const char *message, *first = json_object_iter_key(json_object_iter(faults));
    const json_t *value;
    if (count <= 1)
        return count == 0 || fail(error, "%s", first);
    json_object_foreach(faults, message, value) {
        log_error(message);
    }
    return fail(error, "%zu files of captions cannot be read, starting with %s", count, first);
}

bool captions_read_all(ImageList *list, int threads, Error *error) {
    json_auto_t *faults = json_object();
    for (int64_t first = 0, end = 0; first < list->count; first = end) {
        while (end < list->count && list->items[end].subset == list->items[first].subset)
            end++;
        read_subset(list->items + first, end - first, threads, &list->pool, faults);
    }
    return tool_stop_requested() ? fail_try_again(error, STOPPED_MESSAGE) : check_faults(faults, error);
}
