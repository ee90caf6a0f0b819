#include "validate/target_entry.h"

#include "adapters/files/read.h"
#include "base/files.h"
#include "model_files/contents.h"

// Another trainer's adapter may keep its alpha in a config file beside it, so its scales are hashed too.
static bool add_strengths(const char *adapter, const Family *family, Hash *identity, Error *error) {
    AdapterFile file;
    bool ok = adapter_file_open(adapter, family, &file, error);
    Hasher *hasher = hasher_new();
    hasher_add(hasher, identity, sizeof *identity);
    for (int i = 0; ok && i < file.layer_count; i++)
        hasher_add(hasher, &file.layers[i].scale, sizeof file.layers[i].scale);
    *identity = hasher_finish(hasher);
    adapter_file_close(&file);
    return ok;
}

static bool identify(ResultsIndex *index, const Target *target, const Family *family, Hash *identity,
                     Error *error) {
    *identity = (Hash){0};
    if (target->adapter)
        return content_of_file(target->adapter, results_index_notes(index), identity, error) &&
               (target->step >= 0 || add_strengths(target->adapter, family, identity, error));
    if (!target->model)
        return true;
    ModelSource *source = NULL;
    bool ok = model_source_open(&(ModelOptions){.model = target->model}, &source, error) &&
              content_of_part(source, "transformer", results_index_notes(index), identity, error);
    model_source_close(source);
    return ok;
}

// Drops the entries of this step's EMA whose files are gone: the step was trained again after a resume, or
// another file now stands for its EMA.
static void forget_lost_ema(ResultsIndex *index, int64_t step) {
    json_t *targets = results_index_entries(index), *entry;
    const char *key;
    void *next;
    json_object_foreach_safe(targets, next, key, entry) {
        if (json_is_true(json_object_get(entry, "is_average")) && json_get_int(entry, "step") == step &&
            !directory_has(index->output_dir, key))
            json_object_del(targets, key);
    }
}

bool target_entry_find(ResultsIndex *index, const Target *target, const Family *family, json_t **entry,
                       Hash *identity, Error *error) {
    if (!identify(index, target, family, identity, error))
        return false;
    json_t *entries = results_index_entries(index);
    json_auto_t *key = json_text(target->key);
    *entry = json_object_get(entries, json_string_value(key));
    const char *stored = json_get_string(*entry, "identity");
    Hash known;
    bool is_known = stored && hash_from_hex(stored, &known) &&
                    json_is_object(json_object_get(*entry, "losses")) &&
                    json_is_object(json_object_get(*entry, "pictures"));
    if (!is_known || !hash_equal(known, *identity)) {
        if (is_known || target->is_ema)
            forget_lost_ema(index, target->step);
        *entry = json_pack("{s:s, s:I, s:b, s:{}, s:{}}", "identity", hash_hex(*identity).text, "step",
                           (json_int_t)target->step, "is_average", target->is_ema, "losses", "pictures");
        json_object_set_new(entries, json_string_value(key), *entry);
    }
    json_object_set_new(*entry, "folder", json_text(path_name(target->pictures)));
    return true;
}
