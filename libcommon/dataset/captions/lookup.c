// Finding the tables of captions among a subset's images, and reading every image's captions.
#include "dataset/files/image_list.h"

#include "base/files.h"
#include "base/json_keys.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/tool.h"

#include <fnmatch.h>
#include <string.h>

typedef struct {
    char *path;
    char *folder; // absolute, with a final slash
    CaptionTable parsed;
    json_t *matched; // a set of its keys
    json_t *folded;  // its keys by their folded form, with null where two share one; made at the first need
    char *problem;   // or NULL
    bool is_among_sources; // and not merely above them
} Table;

typedef struct {
    const CaptionRule *rule;
    Neighbours neighbours;
    Table *items;
    int64_t count;
    json_t *by_folder; // a place or -1, for each folder that was looked into
} Tables;

static int64_t load_table(Tables *tables, const char *path) {
    char *given = path_directory(path), *absolute = path_absolute(given);
    Table table = {string_copy(path), path_join(absolute, ""), .matched = json_object()};
    Error error;
    if (!caption_table_load(path, tables->rule->column, &table.parsed, &error))
        table.problem = string_copy(error.message);
    free(absolute);
    free(given);
    APPEND(tables->items, tables->count, table);
    return tables->count - 1;
}

// The place of a folder's table, or -1. `folder` is the start of a path, with its slash.
static int64_t table_in(Tables *tables, const char *folder, int length) {
    static const char *const names[] = {"metadata.jsonl", "metadata.csv", "metadata.tsv", "metadata.parquet"};
    const json_t *known = json_get_by_part(tables->by_folder, folder, (size_t)length);
    if (known)
        return json_integer_value(known);
    neighbours_add_folder(&tables->neighbours, folder, length);
    int64_t place = -1;
    for (int i = 0; place < 0 && i < COUNT_OF(names); i++) {
        char *path = string_format("%.*s%s", length, folder, names[i]);
        const char *rival,
            *found = path_exists(path) ? path : neighbours_find(&tables->neighbours, path, 0, &rival);
        if (found)
            place = load_table(tables, found);
        free(path);
    }
    json_set_by_part(tables->by_folder, folder, (size_t)length, json_integer(place));
    return place;
}

static json_t *fold_keys(json_t *captions) {
    json_t *keys = json_object(), *row;
    const char *key;
    json_object_foreach(captions, key, row) {
        char *folded = name_folded(key);
        json_object_set_new_nocheck(keys, folded,
                                    json_object_get(keys, folded) ? json_null() : json_string_nocheck(key));
        free(folded);
    }
    return keys;
}

// Whether a row that names `image` but for letter case is exactly another picture's.
static bool is_of_another(const Tables *tables, const Table *table, const char *key, const char *image) {
    char *named = path_join(table->folder, key),
         *beside = string_format("%.*s%s", (int)(path_name(image) - image), image, path_name(key));
    bool is = path_exists(named)
                  ? !path_is_same(named, image)
                  : strncmp(beside, image, strlen(beside)) != 0 &&
                        neighbours_have_picture(&tables->neighbours, beside, (int)strlen(beside));
    free(beside);
    free(named);
    return is;
}

// `name` is a path of `image`. A row may leave out the extension.
static const json_t *match(const Tables *tables, Table *table, const char *name, const char *image,
                           bool folded) {
    if (folded && !table->folded)
        table->folded = fold_keys(table->parsed.captions);
    const json_t *keys = folded ? table->folded : table->parsed.captions;
    char *sought = folded ? name_folded(name) : name_normalized(name);
    if (!json_object_get(keys, sought))
        sought[path_stem_bytes(sought)] = '\0';
    const char *key = folded ? json_string_value(json_object_get(keys, sought)) : sought;
    const json_t *row = key && !(folded && is_of_another(tables, table, key, image))
                            ? json_object_get(table->parsed.captions, key)
                            : NULL;
    if (row)
        json_object_set_new_nocheck(table->matched, key, json_true());
    free(sought);
    return row;
}

// A table names an image from its own folder or from the root; and, unless it lies above the image's source,
// from there.
static const json_t *find_row(const Tables *tables, Table *table, const FoundFile *image, bool is_above) {
    char *absolute = path_absolute(image->shown);
    size_t length = strlen(table->folder);
    const char *names[] = {strncmp(absolute, table->folder, length) == 0 ? absolute + length : NULL, absolute,
                           is_above ? NULL : image->shown + image->source_bytes};
    const json_t *row = NULL;
    for (int i = 0; !row && !table->problem && i < 2 * COUNT_OF(names); i++)
        if (names[i / 2])
            row = match(tables, table, names[i / 2], image->shown, i % 2);
    free(absolute);
    return row;
}

typedef struct {
    const json_t *row;
    int64_t broken; // the place of a table that might have had the row, or -1
} Lookup;

static void consult(Tables *tables, int64_t place, const FoundFile *image, bool is_above, Lookup *lookup) {
    Table *table = &tables->items[place];
    table->is_among_sources |= !is_above;
    lookup->row = find_row(tables, table, image, is_above);
    bool is_optional = !tables->rule->table && !tables->rule->column && table->parsed.unrelated &&
                       tables->rule->instance_prompt;
    if (table->problem && !is_above && !is_optional)
        lookup->broken = place;
}

// From the image's own folder up to its source, or through all that its path names.
static Lookup look_up(Tables *tables, const FoundFile *image, bool tables_above) {
    Lookup lookup = {.broken = -1};
    int folder_bytes = (int)(path_name(image->shown) - image->shown);
    neighbours_add_folder(&tables->neighbours, image->shown, folder_bytes);
    if (tables->rule->table) {
        consult(tables, 0, image, false, &lookup);
        return lookup;
    }
    int top = tables_above ? image->shown[0] == '/' : image->source_bytes;
    for (int length = folder_bytes; !lookup.row && length >= top; length--) {
        if (length > 0 && image->shown[length - 1] != '/')
            continue;
        int64_t place = table_in(tables, image->shown, length);
        if (place >= 0 && place < tables->count)
            consult(tables, place, image, length < image->source_bytes, &lookup);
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
        free(table->path);
        free(table->folder);
        free(table->problem);
        json_decref(table->parsed.captions);
        json_decref(table->matched);
        json_decref(table->folded);
    }
    free(tables->items);
    neighbours_free(&tables->neighbours);
    json_decref(tables->by_folder);
}

static void read_caption(Entry *entry, const Neighbours *neighbours, const json_t *row) {
    const CaptionRule *rule = &entry->subset->captions;
    entry->unused |= entry->subset->listed_only && !row;
    Error error;
    if (entry_is_used(entry) &&
        !caption_read(entry->found.shown, neighbours, row,
                      rule->instance_prompt ? rule->instance_prompt : entry->folder_caption, rule,
                      &entry->caption, &error))
        entry->found.problem = string_copy(error.message);
}

// One wrong encoding spoils many captions, so their images are not merely left out. A table that cannot be
// read stops the call only if an image needed it.
static void add_faults(const Tables *tables, const Entry *entry, Lookup lookup, json_t *faults) {
    if (entry->caption.notes & CAPTION_NOT_TEXT)
        json_object_set_new_nocheck(faults, entry->found.problem, json_true());
    if (lookup.broken >= 0 && (tables->rule->table || tables->rule->column ||
                               (entry_is_used(entry) && !(entry->caption.notes & CAPTION_OWN))))
        json_object_set_new_nocheck(faults, tables->items[lookup.broken].problem, json_true());
}

// Whether it looks like a caption or a table, and is no image's and no table that was read. `owned` holds the
// folded paths of the images, with and without the extension.
static bool is_stray(const Tables *tables, const HashMap *owned, const char *path) {
    if (caption_table_has_extension(path) || strcasecmp(path_name(path), "metadata.json") == 0) {
        for (int64_t i = 0; i < tables->count; i++)
            if (path_is_same(tables->items[i].path, path))
                return false;
        return true;
    }
    if (!path_has_suffix(path, ".txt") && !path_has_suffix(path, ".caption"))
        return false;
    if (!fnmatch("@(readme|licen[cs]e).txt", path_name(path), FNM_EXTMATCH | FNM_CASEFOLD))
        return false;
    int length = path_stem_bytes(path) - (path_has_suffix(path, ".txt.txt") ? 4 : 0);
    char *stem = string_format("%.*s", length, path);
    bool is = !neighbours_have_picture(&tables->neighbours, path, length) &&
              hash_map_get(owned, name_folded_key(stem)) == HASH_MAP_ABSENT;
    free(stem);
    return is;
}

// With a prompt to fall back on, a misnamed caption would otherwise go unnoticed.
static void warn_of_strays(const Tables *tables, const Entry *items, int64_t count) {
    HashMap wanting = {0}, owned = {0}; // the first is a set of folders
    for (const Entry *entry = items; entry < items + count; entry++)
        if (entry_is_used(entry) && !(entry->caption.notes & CAPTION_OWN))
            hash_map_set(&wanting,
                         hash_bytes(entry->found.shown, path_name(entry->found.shown) - entry->found.shown),
                         0);
    for (const Entry *entry = items; wanting.count && tables->neighbours.count && entry < items + count;
         entry++) {
        char *stem = string_format("%.*s", path_stem_bytes(entry->found.shown), entry->found.shown);
        hash_map_set(&owned, name_folded_key(stem), 0);
        hash_map_set(&owned, name_folded_key(entry->found.shown), 0);
        free(stem);
    }
    const char *first = NULL;
    long long strays = 0;
    for (int64_t i = 0; wanting.count && i < tables->neighbours.count; i++) {
        const char *path = tables->neighbours.files[i].path;
        if (hash_map_get(&wanting, hash_bytes(path, path_name(path) - path)) == HASH_MAP_ABSENT ||
            !is_stray(tables, &owned, path))
            continue;
        first = first && strcmp(first, path) < 0 ? first : path;
        strays++;
    }
    if (first)
        log_warning(
            "files that may hold captions lie unread beside images that lack one: %lld, starting with %s; "
            "name a caption as its image, and give a table with --metadata-file",
            strays, first);
    hash_map_free(&wanting);
    hash_map_free(&owned);
}

void entries_read_captions(Entry *items, int64_t count, int threads, json_t *faults) {
    Tables tables = {&items->subset->captions, .by_folder = json_object()};
    bool wanted = tables.rule->strategy == CAPTIONS_FROM_FILES;
    if (wanted && tables.rule->table)
        load_table(&tables, tables.rule->table);
    Lookup *lookups = NEW(Lookup, count);
    for (int64_t i = 0; i < count; i++)
        lookups[i] =
            wanted ? look_up(&tables, &items[i].found, items->subset->tables_above) : (Lookup){.broken = -1};
#pragma omp parallel for num_threads(threads) schedule(dynamic, 16)
    for (int64_t i = 0; i < count; i++)
        if (!tool_stop_requested())
            read_caption(&items[i], &tables.neighbours, lookups[i].row);
    for (int64_t i = 0; i < count; i++)
        add_faults(&tables, &items[i], lookups[i], faults);
    if (json_object_size(faults) == 0 && !tool_stop_requested()) {
        for (int64_t i = 0; i < tables.count; i++)
            warn_of_table(&tables.items[i]);
        warn_of_strays(&tables, items, count);
    }
    free(lookups);
    tables_free(&tables);
}
