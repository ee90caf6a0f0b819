#include "checkpoint/written.h"

#include "base/files.h"
#include "base/hash.h"
#include "base/inputs.h"
#include "base/json.h"
#include "checkpoint/run_folder.h"

#include <stdlib.h>
#include <string.h>

Written written_open(const char *folder) {
    json_t *record = json_load_kept(folder, RUN_WRITTEN_FILE), *files = json_object_get(record, "written");
    bool is_recorded = json_is_object(files);
    files = is_recorded ? json_incref(files) : json_object();
    json_decref(record);
    return (Written){folder, files, json_object(), .is_recorded = is_recorded};
}

void written_close(Written *w) {
    json_decref(w->files);
    json_decref(w->adopted);
    *w = (Written){0};
}

static bool hash_of(const Written *w, const char *name, HashText *text) {
    char *path = path_join(w->folder, name);
    Hash hash = {0};
    Error unreadable;
    bool ok = hash_file(path, &hash, &unreadable);
    *text = hash_hex(hash);
    free(path);
    return ok;
}

// A name need not be UTF-8, and a key must be. NULL `contents` only looks it up.
static json_t *find_or_set(const Written *w, const char *name, json_t *contents) {
    json_t *key = json_text(name);
    if (contents)
        json_object_set_new(w->files, json_string_value(key), contents);
    contents = json_object_get(w->files, json_string_value(key));
    json_decref(key);
    return contents;
}

static json_t *contents_of(Written *w, const char *name) {
    json_t *contents = find_or_set(w, name, NULL);
    return json_is_object(contents) ? contents : find_or_set(w, name, json_object());
}

bool written_save(Written *w, Error *error) {
    const char *name;
    json_t *unused;
    json_object_foreach(w->adopted, name, unused) {
        HashText hash;
        if (hash_of(w, name, &hash))
            json_object_set_new(contents_of(w, name), hash.text, json_string(""));
    }
    json_object_clear(w->adopted);
    w->is_recorded = true;
    char *path = path_join(w->folder, RUN_WRITTEN_FILE);
    json_t *record = json_pack("{s:O}", "written", w->files);
    bool ok = json_save(path, record, error);
    json_decref(record);
    free(path);
    return ok;
}

const char *written_source(const Written *w, const char *name) {
    const json_t *contents = find_or_set(w, name, NULL);
    HashText hash;
    if (json_object_get(w->adopted, name))
        return "";
    return contents && hash_of(w, name, &hash) ? json_string_value(json_object_get(contents, hash.text))
                                               : NULL;
}

void written_adopt(Written *w, const char *name) {
    json_object_set_new_nocheck(w->adopted, name, json_true());
}

static bool has_earlier_contents(const Written *w, const char *name) {
    return json_object_size(find_or_set(w, name, NULL)) > 1;
}

static bool keep_only(Written *w, const char *name, HashText hash, Error *error) {
    if (!has_earlier_contents(w, name))
        return true;
    find_or_set(w, name, json_pack("{s:s}", hash.text, ""));
    return written_save(w, error);
}

bool written_settle(Written *w, const char *name, Error *error) {
    HashText hash;
    return !has_earlier_contents(w, name) || !hash_of(w, name, &hash) || keep_only(w, name, hash, error);
}

// Until it is settled both contents count as dit's, so a kill leaves no file that looks like a user's.
bool written_commit(Written *w, const char *name, const char *source, Error *error) {
    char *aside = run_partial_path(w->folder), *path = path_join(w->folder, name);
    Hash hash;
    bool ok = hash_file(aside, &hash, error);
    if (ok)
        json_object_set_new(contents_of(w, name), hash_hex(hash).text, json_string(source ? source : ""));
    w->has_changed_a_file = true;
    ok = ok && written_save(w, error) && directory_create_above(path, error) &&
         path_rename(aside, path, error) && (source || keep_only(w, name, hash_hex(hash), error));
    free(path);
    free(aside);
    return ok;
}

bool written_may_replace(const Written *w, const char *name) {
    char *path = path_join(w->folder, name);
    bool may = !path_exists(path) || (written_source(w, name) && !inputs_include(path));
    free(path);
    return may;
}

bool written_put_text(Written *w, const char *name, const char *text, Error *error) {
    int64_t bytes = (int64_t)strlen(text);
    HashText found;
    if (hash_of(w, name, &found) && strcmp(found.text, hash_hex(hash_bytes(text, bytes)).text) == 0)
        return keep_only(w, name, found, error);
    char *aside = run_partial_path(w->folder);
    bool ok = run_remove_partial(w->folder, error) && file_write_atomic(aside, text, bytes, error) &&
              written_commit(w, name, NULL, error);
    free(aside);
    return ok;
}
