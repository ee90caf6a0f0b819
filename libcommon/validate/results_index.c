#include "validate/results_index.h"

#include "adapters/files/read.h"
#include "base/files.h"
#include "base/memory.h"
#include "checkpoint/output.h"
#include "checkpoint/run_folder.h"
#include "model_files/contents.h"

enum { RECORD_VERSION = 1 };

static void read_record(ResultsIndex *l) {
    json_t *stored = json_load_kept(l->folder, VALIDATION_RECORD_FILE);
    if (json_integer_value(json_object_get(stored, "version")) == RECORD_VERSION) {
        json_object_update_missing(l->record, stored);
        json_object_update_missing(json_object_get(l->record, "subjects"),
                                   json_object_get(stored, "subjects"));
    }
    json_decref(stored);
}

static bool check_report(const ResultsIndex *l, const char *name, const char *mark, Error *error) {
    char *path = path_join(l->folder, name), start[4096] = "";
    FILE *file = path_is_file(path) ? fopen(path, "re") : NULL;
    bool is_own = file && (!fread(start, 1, sizeof start - 1, file) || strstr(start, mark));
    if (file)
        fclose(file);
    bool ok = output_check_own(path, is_own, error);
    free(path);
    return ok;
}

bool results_index_check_reports(const ResultsIndex *l, Error *error) {
    return check_report(l, VALIDATION_RECORD_FILE, "\"subjects\"", error) &&
           check_report(l, RESULTS_PAGE_FILE, RESULTS_PAGE_MARK, error) &&
           check_report(l, RESULTS_LOSS_FILE, "\"by_sigma\"", error);
}

bool results_index_open(ResultsIndex *l, const char *home, Error *error) {
    *l = (ResultsIndex){string_copy(home), path_join(home, VALIDATION_FOLDER), .lock = -1,
                        .record = json_pack("{s:i, s:{}}", "version", RECORD_VERSION, "subjects"),
                        .run = json_load_kept(home, RUN_RECORD_FILE)};
    return (!folder_is_run(home) && !path_is_directory(l->folder)) ||
           (results_index_check_reports(l, error) && results_index_hold(l, error));
}

bool results_index_hold(ResultsIndex *l, Error *error) {
    if (l->lock >= 0 || l->is_busy)
        return true;
    char *path = path_join(l->folder, ".lock");
    bool ok = directory_create(l->folder, error) && file_lock(path, false, &l->lock, error);
    free(path);
    l->is_busy = ok && l->lock < 0;
    read_record(l);
    return ok;
}

void results_index_close(ResultsIndex *l) {
    file_unlock(l->lock);
    json_decref(l->record);
    json_decref(l->run);
    free(l->home);
    free(l->folder);
}

bool results_index_write(const ResultsIndex *l, const char *name, const char *text, Error *error) {
    char *path = path_join(l->folder, name), *old = NULL;
    int64_t bytes = (int64_t)strlen(text);
    Error absent;
    bool ok = (path_is_file(path) && file_read(path, bytes, &old, NULL, &absent) && !strcmp(old, text)) ||
              file_write_atomic(path, text, bytes, error);
    free(old);
    free(path);
    return ok;
}

bool results_index_save(const ResultsIndex *l, Error *error) {
    char *text = json_to_text(l->record, false);
    bool ok = results_index_write(l, VALIDATION_RECORD_FILE, text, error);
    free(text);
    return ok;
}

const json_t *results_index_run_settings(const ResultsIndex *l) {
    return json_object_get(l->run, "settings");
}

json_t *results_index_notes(ResultsIndex *l) {
    if (!json_is_object(json_object_get(l->record, "notes")))
        json_object_set_new(l->record, "notes", json_object());
    return json_object_get(l->record, "notes");
}

const char *results_index_basis(const ResultsIndex *l) {
    return json_string_value(json_object_get(l->record, "basis"));
}

// Another program's adapter may have its strength in a file beside it.
static bool add_strengths(const char *adapter, Hash *identity, Error *error) {
    AdapterFile file;
    bool ok = adapter_file_open(adapter, &file, error);
    Hasher *hasher = hasher_new();
    hasher_add(hasher, identity, sizeof *identity);
    for (int i = 0; ok && i < file.layer_count; i++)
        hasher_add(hasher, &file.layers[i].scale, sizeof file.layers[i].scale);
    *identity = hasher_finish(hasher);
    adapter_file_close(&file);
    return ok;
}

static bool identify(ResultsIndex *l, const Target *subject, Hash *identity, Error *error) {
    *identity = (Hash){0};
    if (subject->adapter)
        return content_of_file(subject->adapter, results_index_notes(l), identity, error) &&
               (subject->step >= 0 || add_strengths(subject->adapter, identity, error));
    if (!subject->model)
        return true;
    ModelSource *source = NULL;
    bool ok = model_source_open(&(ModelOptions){.model = subject->model}, &source, error) &&
              content_of_part(source, "transformer", results_index_notes(l), identity, error);
    model_source_close(source);
    return ok;
}

static json_t *new_entry(const Target *subject, Hash identity) {
    return json_pack("{s:s, s:I, s:b, s:{}, s:{}}", "identity", hash_hex(identity).text, "step",
                     (json_int_t)subject->step, "is_average", subject->is_average, "losses", "pictures");
}

// For a step that was taken again, or whose average is now known by another file.
static void forget_lost_average(ResultsIndex *l, int64_t step) {
    json_t *subjects = json_object_get(l->record, "subjects"), *entry;
    const char *key;
    void *next;
    json_object_foreach_safe(subjects, next, key, entry) {
        if (json_is_true(json_object_get(entry, "is_average")) &&
            json_integer_value(json_object_get(entry, "step")) == step && !directory_has(l->home, key))
            json_object_del(subjects, key);
    }
}

bool results_index_enter(ResultsIndex *l, const Target *subject, json_t **entry, Hash *identity,
                         Error *error) {
    json_t *subjects = json_object_get(l->record, "subjects"), *key = json_text(subject->key);
    *entry = json_object_get(subjects, json_string_value(key));
    const char *stored = json_string_value(json_object_get(*entry, "identity"));
    Hash known;
    bool is_known = stored && hash_from_hex(stored, &known) &&
                    json_is_object(json_object_get(*entry, "losses")) &&
                    json_is_object(json_object_get(*entry, "pictures"));
    bool ok = identify(l, subject, identity, error);
    if (ok && !(is_known && hash_equal(known, *identity))) {
        if (is_known || subject->is_average)
            forget_lost_average(l, subject->step);
        *entry = new_entry(subject, *identity);
        json_object_set_new(subjects, json_string_value(key), *entry);
    }
    if (ok)
        json_object_set_new(*entry, "folder", json_text(path_name(subject->pictures)));
    json_decref(key);
    return ok;
}
