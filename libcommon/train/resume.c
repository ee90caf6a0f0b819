#include "train/resume.h"

#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/run_folder.h"

static void replace_all(char *text, char from, char to) {
    for (; (text = strchr(text, from)); text++)
        *text = to;
}

// Keys that stand for a flag begin with its two hyphens.
bool resume_settings(const Trainer *t, const Options *parsed, json_t **settings, Error *error) {
    Hash model, initial;
    const char *init_lora = t->options->init_lora;
    if (!model_source_fingerprint(t->source, "transformer", &model, error) ||
        (init_lora && !hash_file(init_lora, &initial, error)))
        return false;
    *settings =
        json_pack("{s:s, s:s, s:s, s:s, s:s, s:s}", "samples", hash_hex(t->dataset.samples.id).text,
                  "transformer", hash_hex(model).text, "VAE", cache_setting_string(t->cache, CACHE_VAE_ID),
                  "text encoders", cache_setting_string(t->cache, CACHE_TEXT_ID), "--init-lora",
                  init_lora ? hash_hex(initial).text : "none", "--mixed-precision",
                  runtime_precision(t->runtime) == DTYPE_F32 ? "no" : "bf16");
    json_t *all = options_to_json(parsed);
    for (const Option *option = recipe_options; option->name; option++) {
        char *flag = string_format("--%s", option->name), *key = string_format("%s", option->name);
        replace_all(key, '-', '_');
        json_object_set(*settings, flag, json_object_get(all, key));
        free(flag);
        free(key);
    }
    json_decref(all);
    return true;
}

static bool same_value(const json_t *a, const json_t *b) {
    return json_is_number(a) && json_is_number(b) && (json_is_real(a) || json_is_real(b))
               ? json_number_value(a) == json_number_value(b)
               : json_equal(a, b);
}

// "--learning-rate was 0.0001 and is now 0.0002, ...", or NULL if nothing differs. A setting that the earlier
// version did not have is no difference.
static char *describe_changes(const json_t *before, json_t *now) {
    char *text = NULL;
    const char *key;
    const json_t *value;
    json_object_foreach(now, key, value) {
        const json_t *old = json_object_get(before, key);
        if (!old || same_value(old, value))
            continue;
        char *was = json_to_text(old, false), *is = json_to_text(value, false), *earlier = text;
        char *change = key[0] == '-' ? string_format("%s was %s and is now %s", key, was, is)
                                     : string_format("the %s changed", key);
        text = string_format("%s%s%s", earlier ? earlier : "", earlier ? ", " : "", change);
        free(change);
        free(earlier);
        free(was);
        free(is);
    }
    return text;
}

static bool open_newest(const SavedList *saved, Checkpoint *checkpoint, Error *error) {
    for (int64_t i = 0; i < saved->count; i++) {
        if (checkpoint_open(saved->items[i].path, checkpoint, error))
            return true;
        checkpoint_close(checkpoint);
        if (error->status == STATUS_USAGE)
            return false;
        log_warning("passing over a damaged checkpoint: %s", error->message);
    }
    return !saved->count ||
           fail(error, "no checkpoint beside %s is whole; restore one, or use another --output-dir",
                saved->items[0].path);
}

static bool same_folder(const char *a, const char *b) {
    char *first = realpath(a, NULL), *second = realpath(b, NULL);
    bool same = first && second && strcmp(first, second) == 0;
    free(first);
    free(second);
    return same;
}

static bool open_named(const TrainOptions *o, const SavedList *saved, bool holds_work, Checkpoint *checkpoint,
                       Error *error) {
    if (!path_is_directory(o->resume))
        return fail_usage(
            error, "--resume-from-checkpoint %s is not a folder; give latest, none or a checkpoint-N folder",
            o->resume);
    if (holds_work && !(saved->count && same_folder(saved->items[0].path, o->resume)))
        return fail_usage(
            error,
            "--resume-from-checkpoint %s would overwrite the run in %s; give latest to go on with "
            "that run, or another --output-dir",
            o->resume, o->output_dir);
    return checkpoint_open(o->resume, checkpoint, error);
}

// These decide which tensors a checkpoint holds.
static const char *changed_fixed_setting(const json_t *before, const json_t *now) {
    static const char *const fixed[] = {"--model-type", "--lora-rank", "--lora-target",
                                        "--use-dora",   "--optimizer", "--use-ema"};
    for (int i = 0; i < COUNT_OF(fixed); i++)
        if (json_object_get(before, fixed[i]) &&
            !same_value(json_object_get(before, fixed[i]), json_object_get(now, fixed[i])))
            return fixed[i];
    return NULL;
}

// Against the checkpoint's settings; before the first checkpoint, against those that the run started with.
static bool check_changes(const TrainOptions *o, json_t *settings, const Checkpoint *checkpoint,
                          Error *error) {
    char *path = path_join(o->output_dir, RUN_RECORD_FILE);
    JsonFile record = {0};
    bool ok = checkpoint->path || !path_exists(path) || json_file_load(path, &record, error);
    const json_t *before = checkpoint->path ? checkpoint->settings : json_object_get(record.root, "settings");
    char *changes = describe_changes(before, settings);
    const char *fixed = changed_fixed_setting(checkpoint->settings, settings);
    if (ok && fixed)
        ok = fail_usage(error, "%s holds another run: %s; %s cannot change, so use another --output-dir",
                        checkpoint->path, changes, fixed);
    else if (ok && changes && !o->resume)
        ok = fail_usage(
            error,
            "%s holds another run: %s; use another --output-dir, or --resume-from-checkpoint latest "
            "to apply the change",
            o->output_dir, changes);
    else if (changes)
        log_warning("going on with changed settings: %s", changes);
    free(changes);
    json_file_close(&record);
    free(path);
    return ok;
}

// For a folder without a run, whose files are therefore someone else's.
static bool check_nothing_in_the_way(const char *folder, Error *error) {
    static const char *const written[] = {RUN_CONFIG_FILE, RUN_METRICS_FILE, RUN_STATUS_FILE};
    for (int i = 0; i < COUNT_OF(written); i++)
        if (directory_has(folder, written[i]))
            return fail_usage(error,
                              "%s holds a %s that is no run's, and training would overwrite it; rename that "
                              "file, or use another --output-dir",
                              folder, written[i]);
    return true;
}

static bool choose_checkpoint(const TrainOptions *o, const SavedList *saved, Checkpoint *checkpoint,
                              Error *error) {
    bool has_result =
        directory_has(o->output_dir, LORA_FILE_NAME) || directory_has(o->output_dir, RUN_MODEL_FOLDER);
    bool holds_run = saved->count || has_result || directory_has(o->output_dir, RUN_RECORD_FILE);
    if (!holds_run && !check_nothing_in_the_way(o->output_dir, error))
        return false;
    if (o->resume && strcmp(o->resume, "none") == 0)
        return !holds_run || fail_usage(error,
                                        "%s already holds a run, and --resume-from-checkpoint is none; use "
                                        "another --output-dir",
                                        o->output_dir);
    if (o->resume && strcmp(o->resume, "latest") != 0)
        return open_named(o, saved, saved->count || has_result, checkpoint, error);
    if (has_result && !saved->count)
        return fail_usage(error,
                          "%s holds a finished adapter or model, and no checkpoint to go on from; use "
                          "another --output-dir, with --init-lora or --model to start from it",
                          o->output_dir);
    return open_newest(saved, checkpoint, error);
}

bool resume_find(const TrainOptions *o, json_t *settings, Checkpoint *checkpoint, Error *error) {
    *checkpoint = (Checkpoint){0};
    SavedList saved = run_list_checkpoints(o->output_dir);
    bool ok =
        choose_checkpoint(o, &saved, checkpoint, error) && check_changes(o, settings, checkpoint, error);
    saved_list_release(&saved);
    return ok;
}
