#include "train/output/folder_check.h"

#include "base/files.h"
#include "base/format.h"
#include "base/inputs.h"
#include "base/memory.h"
#include "checkpoint/checkpoint_folder.h"
#include "checkpoint/output.h"
#include "checkpoint/run_folder.h"
#include "train/output/export.h"

#include <stdio.h>

static bool holds_run(const char *folder) {
    AUTO_SAVED SavedList saved = run_list_checkpoints(folder);
    return saved.count || folder_is_run(folder);
}

// dit-bucket skips a run's folder, so the images in it would drop out of the dataset.
static bool check_not_among_images(const char *folder, const SampleList *list, Error *error) {
    AUTO_FREE char *last = NULL;
    bool is_among = false;
    for (int64_t i = 0; !is_among && i < list->count; i++) {
        char *directory = path_directory(list->samples[i].path);
        is_among = (!last || strcmp(last, directory) != 0) && path_is_same(directory, folder);
        free(last);
        last = directory;
    }
    return !is_among ||
           fail_usage(error, "%s holds the images that are trained on; give another --output-dir", folder);
}

// Within a run, a file is dit's if its first JSON value has `key`, or if a crash has cut it short or zeroed
// it.
static bool is_own_json(const char *path, const char *key, bool is_in_run) {
    FILE *file = path_is_file(path) ? fopen(path, "re") : NULL;
    if (!file)
        return false;
    int first = ungetc(getc(file), file);
    json_auto_t *value = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL);
    bool is_own = is_in_run && (value ? json_object_get(value, key) != NULL : first == '{' || first == '\0');
    fclose(file);
    return is_own;
}

static bool check_file(const char *folder, const char *name, const char *key, bool is_in_run, Error *error) {
    AUTO_FREE char *path = path_join(folder, name);
    return output_check_own(path, key && is_own_json(path, key, is_in_run), error) ||
           fail_usage(error,
                      "%s holds a %s that is no run's, and training would overwrite it; rename that file, or "
                      "use another --output-dir",
                      folder, name);
}

bool folder_check(const TrainModel *m, const SampleList *samples, Error *error) {
    const char *folder = m->options->output_dir, *model = model_source_name(m->source);
    if (path_is_same(folder, model))
        return fail_usage(error, "%s is the model that is trained on; give another --output-dir", folder);
    bool is_run = holds_run(folder);
    return (is_run || (output_check_folder(folder, error) && check_not_among_images(folder, samples, error) &&
                       check_file(folder, RUN_CONFIG_FILE, NULL, false, error) &&
                       check_file(folder, RUN_IMAGES_FILE, NULL, false, error))) &&
           check_file(folder, RUN_RECORD_FILE, "settings", is_run, error) &&
           check_file(folder, RUN_MANIFEST_FILE, "written", is_run, error) &&
           check_file(folder, RUN_STATUS_FILE, "total_steps", is_run, error) &&
           check_file(folder, RUN_METRICS_FILE, "grad_norm", is_run, error);
}

static bool saves_checkpoint(const TrainOptions *o, int64_t step) {
    return step == o->total_steps || step % o->checkpointing_steps == 0 ||
           (o->recipe.model_type == MODEL_FULL && o->validation_steps && step % o->validation_steps == 0);
}

// Within a run, an adapter that is in the way is set aside.
static bool check_adapters(const TrainOptions *o, int64_t steps_done, Error *error) {
    AUTO_SAVED SavedList adapters = run_list_adapters(o->output_dir);
    bool is_run = holds_run(o->output_dir);
    for (int64_t i = 0; i < adapters.count && adapters.items[i].step > steps_done; i++) {
        AUTO_FREE char *own = run_adapter_path(o->output_dir, o->run_name, adapters.items[i].step);
        if (strcmp(own, adapters.items[i].path) == 0 && (!is_run || inputs_include(own)))
            return fail_usage(error,
                              "%s is %s, and this run would write under that name; give another --output-dir",
                              own, inputs_include(own) ? "an input of this command" : "no run's");
    }
    return true;
}

bool folder_check_saves(const TrainOptions *o, int64_t steps_done, Error *error) {
    AUTO_SAVED SavedList existing = run_list_checkpoint_names(o->output_dir);
    for (int64_t i = 0; i < existing.count; i++) {
        int64_t step = existing.items[i].step;
        if (step > steps_done && step <= o->total_steps && saves_checkpoint(o, step) &&
            !checkpoint_can_save(o->output_dir, step))
            return fail_usage(
                error,
                "%s is not a checkpoint of dit's, and this run would save one under that name; move "
                "it, or use another --output-dir",
                existing.items[i].path);
    }
    return o->recipe.model_type == MODEL_FULL || check_adapters(o, steps_done, error);
}

int64_t folder_bytes_to_write(const TrainModel *m, int64_t steps_done) {
    const TrainOptions *o = m->options;
    int64_t steps = o->total_steps - steps_done, checkpoints = divide_up(steps, o->checkpointing_steps);
    bool saves_between = o->validation_steps % o->checkpointing_steps != 0;
    int64_t saves = checkpoints + (saves_between ? steps / o->validation_steps : 0);
    checkpoints =
        checkpoint_growth(o->output_dir, steps_done, m->adapter ? checkpoints : saves, o->checkpoint_limit);
    // A whole model's result shares its disk with the last checkpoint, but outlives it in an extended run.
    int64_t results = m->adapter ? saves + 2
                                 : directory_has(o->output_dir, RUN_MODEL_FOLDER) +
                                       directory_has(o->output_dir, RUN_EMA_MODEL_FOLDER);
    return saturated_i64((double)results * (double)result_bytes(m) + (double)export_single_file_bytes(m) +
                         (double)checkpoints * (double)result_checkpoint_bytes(m));
}

bool folder_check_disk(const TrainModel *m, int64_t steps_done, Error *error) {
    const char *folder = m->options->output_dir;
    int64_t needed = folder_bytes_to_write(m, steps_done), available = disk_free_bytes(folder);
    return available < 0 || needed <= available ||
           fail(error,
                "this run writes %s, and %s has %s free; make room, or save less with "
                "--checkpoints-total-limit or --checkpointing-steps",
                format_bytes(needed).text, folder, format_bytes(available).text);
}
