#include "train/output/folder_check.h"

#include "base/files.h"
#include "base/inputs.h"
#include "base/memory.h"
#include "checkpoint/checkpoint_folder.h"
#include "checkpoint/output.h"
#include "checkpoint/run_folder.h"

#include <stdio.h>

static bool holds_run(const char *folder) {
    SavedList saved = run_list_checkpoints(folder);
    bool holds = saved.count || folder_is_run(folder);
    saved_list_release(&saved);
    return holds;
}

// dit-bucket passes over a run's folder, so the images in it would drop out of the dataset.
static bool check_not_among_images(const Trainer *t, Error *error) {
    const SampleList *list = &t->dataset.samples;
    const char *folder = t->options->output_dir;
    char *last = NULL;
    bool is_among = false;
    for (int64_t i = 0; !is_among && i < list->count; i++) {
        char *directory = path_directory(list->samples[i].path);
        is_among = (!last || strcmp(last, directory) != 0) && path_is_same(directory, folder);
        free(last);
        last = directory;
    }
    free(last);
    return !is_among ||
           fail_usage(error, "%s holds the images that are trained on; give another --output-dir", folder);
}

// By a key of the first JSON value in it. Within a run, one that a crash has cut short is dit's too.
static bool is_own_json(const char *path, const char *key, bool is_in_run) {
    FILE *file = path_is_file(path) ? fopen(path, "re") : NULL;
    if (!file)
        return false;
    int first = ungetc(getc(file), file);
    json_t *value = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL);
    bool is_own = is_in_run && (value ? json_object_get(value, key) != NULL : first == '{' || first == '\0');
    json_decref(value);
    fclose(file);
    return is_own;
}

static bool check_file(const char *folder, const char *name, const char *key, bool is_in_run, Error *error) {
    char *path = path_join(folder, name);
    bool ok =
        output_check_own(path, key && is_own_json(path, key, is_in_run), error) ||
        fail_usage(error,
                   "%s holds a %s that is no run's, and training would overwrite it; rename that file, or "
                   "use another --output-dir",
                   folder, name);
    free(path);
    return ok;
}

bool folder_check(const Trainer *t, Error *error) {
    const char *folder = t->options->output_dir, *model = model_source_name(t->source);
    if (path_is_same(folder, model))
        return fail_usage(error, "%s is the model that is trained on; give another --output-dir", folder);
    bool is_run = holds_run(folder);
    return (is_run || (output_check_folder(folder, error) && check_not_among_images(t, error) &&
                       check_file(folder, RUN_CONFIG_FILE, NULL, false, error) &&
                       check_file(folder, RUN_IMAGES_FILE, NULL, false, error))) &&
           check_file(folder, RUN_RECORD_FILE, "settings", is_run, error) &&
           check_file(folder, RUN_MANIFEST_FILE, "written", is_run, error) &&
           check_file(folder, RUN_STATUS_FILE, "total_steps", is_run, error) &&
           check_file(folder, RUN_METRICS_FILE, "grad_norm", is_run, error);
}

static bool saves_checkpoint(const Trainer *t, int64_t step) {
    const TrainOptions *o = t->options;
    return step == t->total_steps || step % o->checkpointing_steps == 0 ||
           (!t->lora && o->validation_steps && step % o->validation_steps == 0);
}

static bool check_checkpoints(const Trainer *t, int64_t steps_done, Error *error) {
    const char *folder = t->options->output_dir;
    SavedList others = run_list_others_checkpoints(folder);
    bool ok = true;
    for (const Saved *other = others.items; ok && other != others.items + others.count; other++)
        ok = other->step <= steps_done || other->step > t->total_steps || !saves_checkpoint(t, other->step) ||
             checkpoint_can_save(folder, other->step) ||
             fail_usage(error,
                        "%s is not a checkpoint of dit's, and this run would save one under that name; move "
                        "it, or use another --output-dir",
                        other->path);
    saved_list_release(&others);
    return ok;
}

// Within a run, an adapter that is in the way is set aside.
static bool check_adapters(const Trainer *t, const char *name, int64_t steps_done, Error *error) {
    const char *folder = t->options->output_dir;
    SavedList adapters = run_list_adapters(folder);
    bool ok = true, is_run = holds_run(folder);
    for (const Saved *saved = adapters.items; ok && saved != adapters.items + adapters.count; saved++) {
        char *own = run_adapter_path(folder, name, saved->step);
        ok =
            saved->step <= steps_done || strcmp(own, saved->path) != 0 || (is_run && !inputs_include(own)) ||
            fail_usage(error, "%s is %s, and this run would write under that name; give another --output-dir",
                       own, inputs_include(own) ? "an input of this command" : "no run's");
        free(own);
    }
    saved_list_release(&adapters);
    return ok;
}

bool folder_check_saves(const Trainer *t, const char *name, int64_t steps_done, Error *error) {
    return check_checkpoints(t, steps_done, error) &&
           (!t->lora || check_adapters(t, name, steps_done, error));
}
