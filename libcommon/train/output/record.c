#include "train/output/record.h"

#include "base/files.h"
#include "base/memory.h"
#include "checkpoint/run_folder.h"
#include "train/output/inherit.h"

// A config.json that the user has changed, or gives as --config, stays as it is.
static bool write_config(const TrainModel *m, Manifest *manifest, Error *error) {
    static const char *const left_out[] = {"resume_from_checkpoint", "overwrite", "num_train_epochs",
                                           "checkpointing_epochs", "validation_epochs"};
    json_auto_t *config = options_to_json(m->options->parsed);
    json_object_set_new(config, "model", json_text(model_source_name(m->source)));
    if (model_source_variant(m->source))
        json_object_set_new(config, "model_variant", json_string(model_source_variant(m->source)));
    json_object_set_new(config, "max_train_steps", json_integer(m->options->total_steps));
    for (int i = 0; i < COUNT_OF(left_out); i++)
        json_object_del(config, left_out[i]);
    AUTO_FREE char *text = json_to_text(config, true);
    string_append(&text, "\n");
    return !manifest_may_replace(manifest, RUN_CONFIG_FILE) ||
           manifest_put_text(manifest, RUN_CONFIG_FILE, text, error);
}

bool record_write(const RunRecord *r, const TrainModel *m, Manifest *manifest, Error *error) {
    const char *folder = m->options->output_dir;
    json_auto_t *json = json_pack("{s:O, s:I, s:O, s:O}", "settings", r->settings, "total_steps",
                                  (json_int_t)m->options->total_steps, "options", r->inheritable,
                                  RUN_NOTES_KEY, m->content_notes);
    AUTO_FREE char *adapters = path_join(folder, RUN_ADAPTERS_FOLDER);
    // run.json goes first, because it marks the other files as a run's.
    return run_save_json(folder, RUN_RECORD_FILE, json, error) &&
           run_images_save(&r->images, folder, error) && manifest_save(manifest, error) &&
           write_config(m, manifest, error) && (!m->adapter || directory_create(adapters, error));
}

bool record_new_format(const RunRecord *r, const Manifest *manifest, Error *error) {
    json_auto_t *json = json_load_kept(manifest->folder, RUN_RECORD_FILE);
    json_t *options = json_object_get(json, "options");
    json_auto_t *before = json_deep_copy(options);
    inheritable_update_format(options, r->inheritable, manifest->has_changed_a_file);
    return !options || json_equal(options, before) ||
           run_save_json(manifest->folder, RUN_RECORD_FILE, json, error);
}
