// Finding the tables of captions among a subset's images, and reading every image's captions.
#include "prepare/entries.h"

#include "base/files.h"
#include "base/json_keys.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/tool.h"

#include <string.h>

typedef struct {
    char *path;
    char *folder; // absolute, with a final slash
    CaptionTable parsed;
    json_t *matched; // a set of its keys
    char *problem;   // or NULL
} Table;

typedef struct {
    const CaptionRule *rule;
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
    static const char *const names[] = {"metadata.jsonl", "metadata.csv", "metadata.parquet"};
    const json_t *known = json_get_by_part(tables->by_folder, folder, (size_t)length);
    if (known)
        return json_integer_value(known);
    int64_t place = -1;
    for (int i = 0; place < 0 && i < COUNT_OF(names); i++) {
        char *path = string_format("%.*s%s", length, folder, names[i]);
        if (path_exists(path))
            place = load_table(tables, path);
        free(path);
    }
    json_set_by_part(tables->by_folder, folder, (size_t)length, json_integer(place));
    return place;
}

static const json_t *match(Table *table, const char *name) {
    char *key = caption_table_key(name);
    if (!json_object_get(table->parsed.captions, key))
        key[path_stem_bytes(key)] = '\0';
    const json_t *row = json_object_get(table->parsed.captions, key);
    if (row)
        json_object_set_new_nocheck(table->matched, key, json_true());
    free(key);
    return row;
}

// A table names an image from its own folder, from the root, or from the image's source.
static const json_t *find_row(Table *table, const FoundFile *image) {
    if (table->problem)
        return NULL;
    char *absolute = path_absolute(image->shown);
    size_t length = strlen(table->folder);
    const json_t *row =
        strncmp(absolute, table->folder, length) == 0 ? match(table, absolute + length) : NULL;
    row = row ? row : match(table, absolute);
    free(absolute);
    return row ? row : match(table, image->shown + image->source_bytes);
}

typedef struct {
    const json_t *row;
    int64_t broken; // the place of a table that might have had the row, or -1
} Lookup;

static void consult(Tables *tables, int64_t place, const FoundFile *image, Lookup *lookup) {
    Table *table = &tables->items[place];
    lookup->row = find_row(table, image);
    if (table->problem && !(table->parsed.unrelated && tables->rule->instance_prompt))
        lookup->broken = place;
}

// From the image's own folder up to its source.
static Lookup look_up(Tables *tables, const FoundFile *image) {
    Lookup lookup = {.broken = -1};
    if (tables->rule->table) {
        consult(tables, 0, image, &lookup);
        return lookup;
    }
    for (int length = (int)(path_name(image->shown) - image->shown);
         !lookup.row && length >= image->source_bytes; length--) {
        if (length > 0 && image->shown[length - 1] != '/')
            continue;
        int64_t place = table_in(tables, image->shown, length);
        if (place >= 0 && place < tables->count)
            consult(tables, place, image, &lookup);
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
        if (!json_object_get(table->matched, name)) {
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
    }
    free(tables->items);
    json_decref(tables->by_folder);
}

static void read_caption(Entry *entry, const json_t *row) {
    const CaptionRule *rule = &entry->subset->captions;
    entry->unused |= entry->subset->listed_only && !row;
    Error error;
    if (entry_is_used(entry) &&
        !caption_read(entry->found.shown, row,
                      rule->instance_prompt ? rule->instance_prompt : entry->folder_caption, rule,
                      &entry->caption, &error))
        entry->found.problem = string_copy(error.message);
}

// A table that cannot be read stops the call only if an image needed it.
static bool check_tables(const Tables *tables, const Entry *items, const Lookup *lookups, int64_t count,
                         Error *error) {
    bool asked_for = tables->rule->table || tables->rule->column;
    for (int64_t i = 0; i < count; i++)
        if (lookups[i].broken >= 0 &&
            (asked_for || (entry_is_used(&items[i]) && !(items[i].caption.notes & CAPTION_OWN))))
            return fail(error, "%s", tables->items[lookups[i].broken].problem);
    for (int64_t i = 0; i < tables->count; i++)
        warn_of_table(&tables->items[i]);
    return true;
}

bool entries_read_captions(Entry *items, int64_t count, int threads, Error *error) {
    Tables tables = {&items->subset->captions, .by_folder = json_object()};
    bool wanted = tables.rule->strategy == CAPTIONS_FROM_FILES;
    if (wanted && tables.rule->table)
        load_table(&tables, tables.rule->table);
    Lookup *lookups = NEW(Lookup, count);
    for (int64_t i = 0; i < count; i++)
        lookups[i] = wanted ? look_up(&tables, &items[i].found) : (Lookup){.broken = -1};
#pragma omp parallel for num_threads(threads) schedule(dynamic, 16)
    for (int64_t i = 0; i < count; i++)
        if (!tool_stop_requested())
            read_caption(&items[i], lookups[i].row);
    bool ok = tool_stop_requested() ? fail_try_again(error, STOPPED_MESSAGE)
                                    : check_tables(&tables, items, lookups, count, error);
    free(lookups);
    tables_free(&tables);
    return ok;
}
