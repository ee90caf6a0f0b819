#include "train/output/resume.h"

#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/run_folder.h"
#include "cli/tool.h"
#include "model_files/contents.h"
#include "ranks/ranks.h"
#include "train/output/metrics_log.h"

#include <math.h>

#define PRECISION_KEY "--mixed-precision"
#define FALLBACK_KEY "precision without bf16"
#define INIT_LORA_KEY "--init-lora"
#define RANKS_KEY "ranks"

// What the card makes of it is no setting, so that a run can go on with another card.
static const char *asked_precision(const Trainer *t) {
    const char *asked = t->options->runtime.mixed_precision;
    return strcmp(asked, "auto") == 0 ? "bf16" : asked;
}

bool resume_add_model_content(const Trainer *t, json_t *settings, Error *error) {
    if (json_object_get(settings, MODEL_CONTENT_KEY))
        return true;
    json_t *record = json_load_kept(t->options->output_dir, RUN_RECORD_FILE);
    json_object_update(t->content_notes, json_object_get(record, RUN_NOTES_KEY));
    json_decref(record);
    Hash content;
    if (!content_of_part(t->source, "transformer", t->content_notes, &content, error))
        return false;
    json_object_set_new(settings, MODEL_CONTENT_KEY, json_string(hash_hex(content).text));
    return true;
}

// Keys that stand for a flag begin with its two hyphens.
bool resume_settings(const Trainer *t, const Options *parsed, json_t **settings, Error *error) {
    Hash model, initial;
    const char *init_lora = t->options->init_lora;
    if (!model_source_fingerprint(t->source, "transformer", &model, error) ||
        (init_lora && !adapter_file_hash(init_lora, &initial, error)))
        return false;
    *settings =
        json_pack("{s:s, s:s, s:s, s:s, s:s, s:s}", "samples", hash_hex(t->dataset.samples.id).text,
                  "transformer", hash_hex(model).text, "VAE", cache_setting_string(t->cache, CACHE_VAE_ID),
                  "text encoders", cache_setting_string(t->cache, CACHE_TEXT_ID), INIT_LORA_KEY,
                  init_lora ? hash_hex(initial).text : "none", PRECISION_KEY, asked_precision(t));
    json_object_set_new(*settings, FALLBACK_KEY, json_string(dtype_name(DTYPE_F16)));
    json_object_set_new(*settings, RANKS_KEY, json_integer(ranks_place()->count));
    json_t *all = options_to_json(parsed);
    for (const Option *option = recipe_options; option->name; option++) {
        char *flag = string_format("--%s", option->name), *key = option_key(option->name);
        json_t *value = json_object_get(all, key);
        json_object_set(*settings, flag, value ? value : json_null());
        free(flag);
        free(key);
    }
    json_decref(all);
    return true;
}

void resume_complete_settings(json_t *settings, const Trainer *t, const Resume *resume) {
    json_object_set_new(settings, "micro_batch", json_integer(t->dataset.micro_batch));
    json_t *started_from = json_object_get(resume->checkpoint.settings, INIT_LORA_KEY);
    if (started_from)
        json_object_set(settings, INIT_LORA_KEY, started_from);
}

json_t *resume_record(const Trainer *t, json_t *settings) {
    return json_pack("{s:O, s:I, s:O, s:O}", "settings", settings, "total_steps", (json_int_t)t->total_steps,
                     "options", t->inheritable, RUN_NOTES_KEY, t->content_notes);
}

static json_t *default_value(const Option *option) {
    if (!option->initial)
        return option->kind == OPTION_FLAG ? json_false() : json_null();
    bool is_literal =
        option->kind == OPTION_FLAG || option->kind == OPTION_INT || option->kind == OPTION_DOUBLE;
    return is_literal ? json_loads(option->initial, JSON_DECODE_ANY, NULL) : json_string(option->initial);
}

// The version that stored these settings behaved as the default of any flag that it lacked. A flag that is
// not given has that default still. Returns a new object, or NULL for NULL.
static json_t *with_later_flags(const json_t *stored, const Options *parsed) {
    json_t *settings = json_deep_copy(stored);
    for (const Option *option = recipe_options; settings && option->name; option++) {
        char *flag = string_format("--%s", option->name);
        if (!json_object_get(settings, flag) && options_given(parsed, option->name))
            json_object_set_new(settings, flag, default_value(option));
        free(flag);
    }
    return settings;
}

static bool same_value(const json_t *a, const json_t *b) {
    return json_is_number(a) && json_is_number(b) && (json_is_real(a) || json_is_real(b))
               ? json_number_value(a) == json_number_value(b)
               : json_equal(a, b);
}

static int64_t rank_count(const json_t *settings) {
    return json_integer_value(json_object_get(settings, RANKS_KEY));
}

static const char *const split_keys[] = {"--train-batch-size", "--gradient-accumulation-steps"};

static int64_t step_samples(const json_t *settings) {
    double samples = (double)rank_count(settings);
    for (int i = 0; i < COUNT_OF(split_keys); i++)
        samples *= fabs(json_number_value(json_object_get(settings, split_keys[i])));
    return saturated_i64(samples);
}

// The number of ranks is the machine's, and no setting: a run goes on with another, and may then split the
// same samples a step in another way. Returns whether a step's samples stay as many.
static bool adopt_ranks(json_t *before, const json_t *now) {
    if (!before || rank_count(before) == rank_count(now))
        return true;
    bool is_same_step = step_samples(before) == step_samples(now);
    for (int i = 0; is_same_step && i < COUNT_OF(split_keys); i++)
        json_object_set(before, split_keys[i], json_object_get(now, split_keys[i]));
    json_object_del(before, RANKS_KEY);
    return is_same_step;
}

// "--learning-rate was 0.0001 and is now 0.0002, ...", or NULL if nothing differs.
static char *describe_changes(const json_t *before, json_t *now) {
    char *text = NULL;
    const char *key;
    const json_t *value;
    json_object_foreach(now, key, value) {
        const json_t *old = json_object_get(before, key);
        if (!old || same_value(old, value))
            continue;
        char *was = json_to_text(old, false), *is = json_to_text(value, false);
        char *change = key[0] == '-' ? string_format("%s was %s and is now %s", key, was, is)
                                     : string_format("the %s changed", key);
        string_append(&text, "%s%s", text ? ", " : "", change);
        free(change);
        free(was);
        free(is);
    }
    return text;
}

static bool open_newest(const SavedList *saved, Checkpoint *checkpoint, Error *error) {
    Error newest;
    for (int64_t i = 0; i < saved->count; i++) {
        if (checkpoint_open(saved->items[i].path, checkpoint, error))
            return true;
        checkpoint_close(checkpoint);
        if (error->status == STATUS_USAGE)
            return false;
        if (i == 0)
            newest = *error;
        if (saved->count > 1)
            log_warning("passing over a damaged checkpoint: %s", error->message);
    }
    return !saved->count ||
           fail(error, "no checkpoint is whole, so restore one or use another --output-dir: %s",
                newest.message);
}

static bool open_named(const TrainOptions *o, const SavedList *saved, bool holds_work, Checkpoint *checkpoint,
                       Error *error) {
    if (!path_is_directory(o->resume))
        return fail_usage(
            error, "--resume-from-checkpoint %s is not a folder; give latest, none or a checkpoint-N folder",
            o->resume);
    if (holds_work && !(saved->count && path_is_same(saved->items[0].path, o->resume)))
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

static bool check_changes(const Trainer *t, const json_t *before, json_t *settings, const Resume *resume,
                          Error *error) {
    const TrainOptions *o = t->options;
    const char *checkpoint = resume->checkpoint.path;
    char *changes = describe_changes(before, settings);
    const char *fixed = resume->step ? changed_fixed_setting(before, settings) : NULL;
    bool ok = true;
    if (fixed)
        ok = fail_usage(error, "%s holds another run: %s; %s cannot change, so use another --output-dir",
                        checkpoint ? checkpoint : o->output_dir, changes, fixed);
    else if (changes && !o->resume)
        ok = fail_usage(
            error,
            "%s holds another run: %s; use another --output-dir, or --resume-from-checkpoint latest "
            "to apply the change",
            o->output_dir, changes);
    else if (changes && resume->step >= t->total_steps)
        log_warning("no step is left to take, so this has no effect without a larger --max-train-steps: %s",
                    changes);
    else if (changes)
        log_warning("going on with changed settings: %s", changes);
    free(changes);
    return ok;
}

// Beside a checkpoint, a run.json that is damaged only leaves open where the later adapters came from.
static bool load_record(const char *folder, const Checkpoint *checkpoint, JsonFile *record, Error *error) {
    char *path = path_join(folder, RUN_RECORD_FILE);
    bool ok =
        !path_exists(path) || json_file_load(path, record, error) || checkpoint->path || tool_may_overwrite();
    free(path);
    return ok;
}

// The weights come from the checkpoint, whatever --init-lora is now.
static void pass_over_init_lora(const Options *parsed, const json_t *settings, json_t *saved, json_t *last) {
    if (!json_equal(json_object_get(settings, INIT_LORA_KEY), json_object_get(saved, INIT_LORA_KEY)))
        options_unused(parsed, "init-lora", "on a run that goes on from a checkpoint");
    json_object_del(saved, INIT_LORA_KEY);
    json_object_del(last, INIT_LORA_KEY);
}

// The checkpoint's settings decide whether the run may go on. Those in run.json, which the last trainer had,
// decide that before the first checkpoint, and made all that came after the newest one.
static bool compare_settings(const Trainer *t, const Options *parsed, json_t *settings, Resume *resume,
                             Error *error) {
    const Checkpoint *checkpoint = &resume->checkpoint;
    JsonFile record = {0};
    bool ok = load_record(t->options->output_dir, checkpoint, &record, error);
    json_t *last = with_later_flags(json_object_get(record.root, "settings"), parsed);
    json_t *saved = with_later_flags(checkpoint->settings, parsed);
    if (checkpoint->path && t->options->resume)
        pass_over_init_lora(parsed, settings, saved, last);
    int64_t saved_samples = step_samples(saved);
    bool keeps_saved_step = adopt_ranks(saved, settings), keeps_last_step = adopt_ranks(last, settings);
    ok = ok && ((!saved && !last) || resume_add_model_content(t, settings, error)) &&
         check_changes(t, checkpoint->path ? saved : last, settings, resume, error);
    if (ok && !keeps_saved_step)
        log_warning(
            "on this number of ranks a step takes %lld samples, and it took %lld; to keep that, change "
            "--train-batch-size or --gradient-accumulation-steps to match",
            (long long)step_samples(settings), (long long)saved_samples);

    char *changes = describe_changes(last, settings);
    const json_t *total = json_object_get(record.root, "total_steps");
    resume->diverges = changes || !keeps_last_step || (total && json_integer_value(total) != t->total_steps);
    free(changes);
    json_decref(saved);
    json_decref(last);
    json_file_close(&record);
    return ok;
}

// The step of a finished run that needs no checkpoint, because this one would only take its steps again; or
// 0. A last checkpoint that is there is checked instead, since the result may share its damage.
static int64_t step_already_reached(const Trainer *t, const SavedList *saved) {
    int64_t finished = metrics_log_finished_step(t->options->output_dir);
    bool has_last = saved->count && saved->items[0].step >= finished;
    return finished > t->total_steps || (finished == t->total_steps && !has_last) ? finished : 0;
}

static bool choose_checkpoint(const Trainer *t, const SavedList *saved, Resume *resume, Error *error) {
    const TrainOptions *o = t->options;
    Checkpoint *checkpoint = &resume->checkpoint;
    bool has_result =
        directory_has(o->output_dir, ADAPTER_FILE_NAME) || directory_has(o->output_dir, RUN_MODEL_FOLDER);
    bool holds_run = saved->count || has_result || folder_is_run(o->output_dir);
    if (o->resume && strcmp(o->resume, "none") == 0)
        return !holds_run || fail_usage(error,
                                        "%s already holds a run, and --resume-from-checkpoint is none; use "
                                        "another --output-dir",
                                        o->output_dir);
    if (o->resume && strcmp(o->resume, "latest") != 0)
        return open_named(o, saved, saved->count || has_result, checkpoint, error);
    resume->step = has_result ? step_already_reached(t, saved) : 0;
    if (resume->step)
        return true;
    bool may_replace = t->lora && tool_may_overwrite() && !folder_is_run(o->output_dir);
    if (has_result && !saved->count && !may_replace)
        return fail_usage(error,
                          "%s holds a finished adapter or model, and no checkpoint to go on from; use "
                          "another --output-dir, with --init-lora or --model to start from it",
                          o->output_dir);
    if (o->resume && !saved->count)
        log_note("%s has no checkpoint to resume from, so the run starts at its first step", o->output_dir);
    return open_newest(saved, checkpoint, error);
}

bool resume_find(const Trainer *t, const Options *parsed, json_t *settings, Resume *resume, Error *error) {
    *resume = (Resume){0};
    SavedList saved = run_list_checkpoints(t->options->output_dir);
    bool ok = choose_checkpoint(t, &saved, resume, error);
    if (resume->checkpoint.path)
        resume->step = resume->checkpoint.at.step;
    ok = ok && compare_settings(t, parsed, settings, resume, error);
    resume->micro_batch = json_integer_value(json_object_get(resume->checkpoint.settings, "micro_batch"));
    saved_list_release(&saved);
    return ok;
}
