#include "checkpoint/manifest.h"

#include "base/files.h"
#include "base/inputs.h"
#include "base/json.h"
#include "base/memory.h"
#include "checkpoint/run_folder.h"

#include <string.h>

// The first release put this line into its model cards.
#define CARD_MARK "<!-- dit-train writes this file anew while it has this line. -->"

Manifest manifest_open(const char *folder) {
    json_auto_t *record = json_load_kept(folder, RUN_MANIFEST_FILE);
    json_t *files = json_object_get(record, "written");
    bool exists = json_is_object(files);
    return (Manifest){folder, exists ? json_incref(files) : json_object(), json_object(), .exists = exists};
}

void manifest_close(Manifest *m) {
    json_decref(m->files);
    json_decref(m->adopted);
    *m = (Manifest){0};
}

// Sets the name's entry to `hashes` unless that is NULL, and returns the entry. A file's name need not be
// UTF-8, but a JSON key must be.
static json_t *find_or_set(const Manifest *m, const char *name, json_t *hashes) {
    json_auto_t *key = json_text(name);
    if (hashes)
        json_object_set_new(m->files, json_string_value(key), hashes);
    return json_object_get(m->files, json_string_value(key));
}

static void add_hash(Manifest *m, const char *name, HashText hash, const char *source) {
    json_t *hashes = find_or_set(m, name, NULL);
    json_object_set_new(json_is_object(hashes) ? hashes : find_or_set(m, name, json_object()), hash.text,
                        json_string(source));
}

// False if the file cannot be read.
static bool hash_now(const Manifest *m, const char *name, HashText *hash) {
    return run_file_checksum(m->folder, name, hash, &(Error){0});
}

bool manifest_save(Manifest *m, Error *error) {
    const char *name;
    json_t *unused;
    json_object_foreach(m->adopted, name, unused) {
        HashText hash;
        if (hash_now(m, name, &hash))
            add_hash(m, name, hash, "");
    }
    json_object_clear(m->adopted);
    m->exists = true;
    json_auto_t *record = json_pack("{s:O}", "written", m->files);
    return run_save_json(m->folder, RUN_MANIFEST_FILE, record, error);
}

const char *manifest_source(const Manifest *m, const char *name) {
    const json_t *hashes = find_or_set(m, name, NULL);
    HashText hash;
    if (json_object_get(m->adopted, name))
        return "";
    return hashes && hash_now(m, name, &hash) ? json_get_string(hashes, hash.text) : NULL;
}

void manifest_adopt(Manifest *m, const char *name) {
    json_object_set_new_nocheck(m->adopted, name, json_true());
}

static bool has_old_hashes(const Manifest *m, const char *name) {
    return json_object_size(find_or_set(m, name, NULL)) > 1;
}

static bool keep_only(Manifest *m, const char *name, HashText hash, Error *error) {
    if (!has_old_hashes(m, name))
        return true;
    find_or_set(m, name, json_pack("{s:s}", hash.text, ""));
    return manifest_save(m, error);
}

bool manifest_drop_old_hashes(Manifest *m, const char *name, Error *error) {
    HashText hash;
    return !has_old_hashes(m, name) || !hash_now(m, name, &hash) || keep_only(m, name, hash, error);
}

// Both hashes are on record during the rename, so a kill leaves no file that looks like the user's.
bool manifest_commit(Manifest *m, const char *name, const char *source, Error *error) {
    AUTO_FREE char *partial = run_partial_path(m->folder), *path = path_join(m->folder, name);
    Hash hash;
    if (!hash_file(partial, &hash, error))
        return false;
    add_hash(m, name, hash_hex(hash), source ? source : "");
    m->has_changed_a_file = true;
    return manifest_save(m, error) && directory_create_above(path, error) &&
           path_rename(partial, path, error) && (source || keep_only(m, name, hash_hex(hash), error));
}

void manifest_adopt_cards(Manifest *m) {
    static const char *const names[] = {MODEL_CARD_FILE, MODEL_CARD_SPARE_FILE};
    for (int i = 0; i < COUNT_OF(names); i++) {
        AUTO_FREE char *path = path_join(m->folder, names[i]), *text = NULL;
        if (path_is_file(path) && file_read(path, MIB, &text, NULL, &(Error){0}) && strstr(text, CARD_MARK))
            manifest_adopt(m, names[i]);
    }
}

bool manifest_may_replace(const Manifest *m, const char *name) {
    AUTO_FREE char *path = path_join(m->folder, name);
    return !path_exists(path) || (manifest_source(m, name) && !inputs_include(path));
}

bool manifest_put_text(Manifest *m, const char *name, const char *text, Error *error) {
    HashText found;
    if (hash_now(m, name, &found) && strcmp(found.text, hash_hex(hash_string(text)).text) == 0)
        return keep_only(m, name, found, error);
    AUTO_FREE char *partial = run_partial_path(m->folder);
    return run_remove_partial(m->folder, error) &&
           file_write_atomic(partial, text, (int64_t)strlen(text), error) &&
           manifest_commit(m, name, NULL, error);
}
