// A training run in its output folder: steps, adapters, checkpoints and the result.
#include "adapters/files/metadata.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/checkpoint_folder.h"
#include "checkpoint/run_folder.h"
#include "cli/tool.h"
#include "train/output/adopt.h"
#include "train/output/export.h"
#include "train/output/folder_check.h"
#include "train/output/inherit.h"
#include "train/output/metrics_log.h"
#include "train/output/result.h"
#include "train/output/result_metadata.h"
#include "train/output/resume.h"
#include "train/output/settings.h"
#include "train/train.h"
#include "train/worker_ranks.h"

#include <math.h>

enum { MAX_SKIPPED_IN_A_ROW = 20 };

typedef struct {
    Trainer *trainer;
    const TrainOptions *options;
    const TrainModel *model;
    char *name; // of the adapters and the single file
    RunImages images;
    json_t *settings;
    Resume resume;
    int64_t checkpoint_step; // of the newest whole one
    Manifest manifest;
    MetricsLog log;
    int lock;
} Run;

static char *run_name(const TrainOptions *o) {
    char *folder = path_absolute(o->output_dir);
    const char *name = o->output_name ? o->output_name : path_name(folder);
    name += strspn(name, ".");
    int length = (int)min_i64((int64_t)strlen(name), MAX_OUTPUT_NAME_BYTES);
    while (length && (name[length] & 0xc0) == 0x80) // not within a UTF-8 character
        length--;
    char *copy = length ? string_format("%.*s", length, name) : string_copy("lora");
    free(folder);
    return copy;
}

static bool lock_folder(Run *run, Error *error) {
    const char *folder = run->options->output_dir;
    char *path = path_join(folder, ".lock");
    bool ok = directory_create(folder, error) && file_lock(path, false, &run->lock, error);
    free(path);
    return ok && (run->lock >= 0 ||
                  fail(error, "another dit-train is writing to %s; wait for it, or use another --output-dir",
                       folder));
}

// One that the user has changed, or gives as --config, stays as it is.
static bool write_config(Run *run, const Options *parsed, Error *error) {
    static const char *const left_out[] = {"resume_from_checkpoint", "overwrite", "num_train_epochs",
                                           "checkpointing_epochs", "validation_epochs"};
    json_t *config = options_to_json(parsed);
    json_object_set_new(config, "model", json_text(model_source_name(run->model->source)));
    if (model_source_variant(run->model->source))
        json_object_set_new(config, "model_variant", json_string(model_source_variant(run->model->source)));
    json_object_set_new(config, "max_train_steps", json_integer(run->options->total_steps));
    for (int i = 0; i < COUNT_OF(left_out); i++)
        json_object_del(config, left_out[i]);
    char *text = json_to_text(config, true);
    string_append(&text, "\n");
    bool ok = !manifest_may_replace(&run->manifest, RUN_CONFIG_FILE) ||
              manifest_put_text(&run->manifest, RUN_CONFIG_FILE, text, error);
    free(text);
    json_decref(config);
    return ok;
}

static bool describe_run(Run *run, const Options *parsed, Error *error) {
    const Trainer *t = run->trainer;
    json_t *record = json_pack("{s:O, s:I, s:O, s:O}", "settings", run->settings, "total_steps",
                               (json_int_t)run->options->total_steps, "options", t->inheritable,
                               RUN_NOTES_KEY, run->model->content_notes);
    char *adapters = path_join(run->options->output_dir, RUN_ADAPTERS_FOLDER);
    // The record goes first, because it marks the other files as a run's.
    bool ok = run_save_json(run->options->output_dir, RUN_RECORD_FILE, record, error) &&
              run_images_save(&run->images, run->options->output_dir, error) &&
              manifest_save(&run->manifest, error) && write_config(run, parsed, error) &&
              (!t->model.adapter || directory_create(adapters, error));
    json_decref(record);
    free(adapters);
    return ok;
}

static bool prune(Run *run, Error *error) {
    const TrainOptions *o = run->options;
    int64_t previous = run->checkpoint_step;
    run->checkpoint_step = run->trainer->stepper.at.step;
    return !o->checkpoint_limit ||
           checkpoint_prune(o->output_dir, previous, run->checkpoint_step, o->checkpoint_limit, error);
}

// A full fine-tune has no adapter, so its checkpoints stand in for them.
static bool save(Run *run, bool with_checkpoint, Error *error) {
    const Trainer *t = run->trainer;
    const TrainOptions *o = run->options;
    char *path = t->model.adapter ? run_adapter_path(o->output_dir, run->name, t->stepper.at.step)
                                  : run_checkpoint_path(o->output_dir, t->stepper.at.step);
    json_t *metadata = result_metadata(run->model, &t->data, run->settings, t->stepper.at.step);
    CheckpointContents contents = {.at = t->stepper.at,
                                   .settings = run->settings,
                                   .options = inheritable_without_paths(t->inheritable),
                                   .images = &run->images};
    bool ok = !t->model.adapter || result_save_adapter(run->model, metadata, path, error);
    if (ok && (with_checkpoint || !t->model.adapter))
        ok = metrics_log_sync(&run->log, error) &&
             result_save_checkpoint(run->model, metadata, t->model.adapter ? path : NULL, contents, error) &&
             prune(run, error);
    if (ok)
        log_result(json_pack("{s:I, s:o}", "step", (json_int_t)t->stepper.at.step, "path", json_text(path)),
                   "%s", path);
    json_decref(contents.options);
    json_decref(metadata);
    free(path);
    return ok;
}

static json_t *next_sample_ids(Trainer *t) {
    json_t *ids = json_array();
    for (int64_t i = 0; i < t->data.order.step_samples; i++)
        json_array_append_new(
            ids, json_text(data_draw(&t->data, &t->stepper.order, t->stepper.at.samples + i).sample->id));
    return ids;
}

static bool check_finite(Trainer *t, const StepResult *result, const json_t *ids, Error *error) {
    if (isfinite(result->gradient_norm)) {
        t->stepper.at.skipped_in_a_row = 0;
        return true;
    }
    char *names = json_to_text(ids, false);
    log_warning("step %lld is skipped: its gradient is not finite; samples %s", (long long)t->stepper.at.step,
                names);
    free(names);
    return ++t->stepper.at.skipped_in_a_row < MAX_SKIPPED_IN_A_ROW ||
           fail(error,
                "%d steps in a row had no finite gradient; check the model's files, or lower "
                "--learning-rate%s",
                MAX_SKIPPED_IN_A_ROW,
                runtime_precision(t->model.runtime) == DTYPE_F16 ? ", or try --mixed-precision no" : "");
}

static bool check_trained(const Trainer *t, RunPosition at, Error *error) {
    return at.updates > 0 ||
           fail(error, "all %lld steps were skipped, so nothing was trained; check the model's files%s",
                (long long)at.step,
                runtime_precision(t->model.runtime) == DTYPE_F16 ? ", or try --mixed-precision no" : "");
}

// Keeps the steps since the last checkpoint. The run still fails, with the cache's message.
static void save_before_failing(Run *run) {
    Error error;
    if (save(run, true, &error))
        log_note("step %lld is saved, so the run can go on once the cache is mended",
                 (long long)run->trainer->stepper.at.step);
    else
        log_warning("%s", error.message);
}

static bool take_step(Run *run, Error *error) {
    Trainer *t = run->trainer;
    double began = clock_seconds();
    json_t *ids = next_sample_ids(t);
    StepResult result;
    bool ok = step_take(&t->stepper, &result, error);
    if (!ok && t->stepper.cache_read_failed) {
        if (t->stepper.at.step > run->checkpoint_step)
            save_before_failing(run);
        step_end_after_failed_read(&t->stepper, error);
    }
    ok = ok &&
         metrics_log_step(&run->log, &result, t->stepper.at.step, clock_seconds() - began, ids, error) &&
         check_finite(t, &result, ids, error);
    json_decref(ids);
    return ok;
}

static bool take_steps(Run *run, Error *error) {
    const Trainer *t = run->trainer;
    const TrainOptions *o = run->options;
    while (t->stepper.at.step < t->options->total_steps) {
        SignalRequests asked;
        if (!take_step(run, error) ||
            (t->stepper.at.step == t->options->total_steps && !check_trained(t, t->stepper.at, error)) ||
            !worker_ranks_take_requests(checkpoint_can_save(o->output_dir, t->stepper.at.step), &asked,
                                        error))
            return false;
        bool last = t->stepper.at.step == t->options->total_steps, stopping = !last && asked.stop;
        bool checkpoint = last || stopping || asked.save || t->stepper.at.step % o->checkpointing_steps == 0;
        if ((checkpoint || (o->validation_steps && t->stepper.at.step % o->validation_steps == 0)) &&
            !save(run, checkpoint, error))
            return false;
        if (!runtime_serve_shards(t->model.runtime, error))
            return false;
        if (stopping)
            return fail_try_again(
                error,
                "stopped by a signal after step %lld, and saved in %s; to go on, run the same command%s",
                (long long)t->stepper.at.step, o->output_dir,
                o->resume && strcmp(o->resume, "latest") != 0 ? " with --resume-from-checkpoint latest" : "");
    }
    return true;
}

// From the checkpoint, so that a run which was killed just after its last one needs no model to finish. With
// no checkpoint, the result is already there.
static bool export_results(Run *run, const char *checkpoint, bool was_exported, Error *error) {
    const Checkpoint *resumed = &run->resume.checkpoint;
    bool is_resumed = resumed->path && resumed->at.step == run->trainer->stepper.at.step;
    return export_write(&(Export){run->model, run->name, &run->manifest, run->trainer->stepper.at.step,
                                  checkpoint, is_resumed ? resumed : NULL, was_exported},
                        error);
}

// A later resume is to keep the form that a finished run has just been given.
static bool record_new_format(const Run *run, Error *error) {
    json_t *record = json_load_kept(run->options->output_dir, RUN_RECORD_FILE);
    json_t *options = json_object_get(record, "options"), *before = json_deep_copy(options);
    inheritable_update_format(options, run->trainer->inheritable, run->manifest.has_changed_a_file);
    bool ok = !options || json_equal(options, before) ||
              run_save_json(run->options->output_dir, RUN_RECORD_FILE, record, error);
    json_decref(before);
    json_decref(record);
    return ok;
}

static bool end_run(Run *run, bool ok, const char *checkpoint, Error *error) {
    progress_finish(&run->log.progress);
    runtime_print_profile(run->trainer->model.runtime, run->trainer->stepper.at.step - run->resume.step);
    if (ok && export_results(run, checkpoint, false, error))
        return metrics_log_status(&run->log, "finished", error);
    Error ignored;
    metrics_log_status(&run->log, error->status == STATUS_TRY_AGAIN ? "stopped" : "failed", &ignored);
    return false;
}

// Of what an earlier trainer left after the checkpoint that this one takes.
static bool clear_leftovers(const Run *run, Error *error) {
    const char *folder = run->options->output_dir;
    return run_remove_partial(folder, error) &&
           (!run->resume.diverges || run_supersede_adapters(folder, run->name, run->resume.step, error));
}

static void name_unused_options(const Run *run, const Options *parsed) {
    const Trainer *t = run->trainer;
    if (t->stepper.at.step > t->options->total_steps)
        log_warning(
            "%s is at step %lld already, past the %lld that are asked for; its result is of that step",
            run->options->output_dir, (long long)t->stepper.at.step, (long long)t->options->total_steps);
    SavedList saved = run_list_checkpoints(run->options->output_dir);
    if (metrics_log_finished_step(run->options->output_dir) == t->stepper.at.step &&
        run->options->checkpoint_limit && saved.count > run->options->checkpoint_limit)
        options_unused(parsed, "checkpoints-total-limit", "on a finished run");
    saved_list_release(&saved);
}

// When no step is left to take.
static bool finish_again(Run *run, const Options *parsed, Error *error) {
    Trainer *t = run->trainer;
    const TrainOptions *o = run->options;
    const char *checkpoint = run->resume.checkpoint.path;
    t->stepper.at.step = run->resume.step;
    char *own = run_checkpoint_path(o->output_dir, t->stepper.at.step);
    bool is_own = run->lock >= 0 && (!checkpoint || path_exists(own));
    free(own);
    if (!is_own || (t->stepper.at.step > t->options->total_steps && !o->resume))
        return fail_usage(
            error, "%s is already at step %lld, and this run has %lld; give a larger --max-train-steps%s",
            checkpoint ? checkpoint : o->output_dir, (long long)t->stepper.at.step,
            (long long)t->options->total_steps, is_own ? ", or another --output-dir" : "");
    name_unused_options(run, parsed);
    if (checkpoint && !check_trained(t, run->resume.checkpoint.at, error))
        return false;
    if (metrics_log_finished_step(o->output_dir) == t->stepper.at.step) {
        log_note("%s has no step left to take; a larger --max-train-steps extends it", o->output_dir);
        return export_results(run, checkpoint, true, error) && record_new_format(run, error);
    }
    return metrics_log_open(&run->log, run->options, t->model.runtime, t->stepper.at.step, error) &&
           end_run(run, clear_leftovers(run, error) && prune(run, error), checkpoint, error);
}

static bool plan_run(Run *run, Error *error) {
    const char *folder = run->options->output_dir;
    JobNeeds job = {0, folder_bytes_to_write(run->model, run->resume.step), folder, run->resume.micro_batch};
    // What a kill left of a checkpoint may hold the very room that the next one needs.
    if ((run->lock >= 0 && !run_remove_partial(folder, error)) ||
        !folder_check_disk(run->model, run->resume.step, error) || !trainer_plan(run->trainer, job, error) ||
        !settings_add_model_content(run->settings, run->model, error))
        return false;
    // A later resume keeps the planner's micro-batch, and the adapter that the run began with.
    json_object_set_new(run->settings, SETTING_MICRO_BATCH,
                        json_integer(run->trainer->graphs.spec.micro_batch));
    json_t *init_lora = json_object_get(run->resume.checkpoint.settings, SETTING_INIT_LORA);
    if (init_lora)
        json_object_set(run->settings, SETTING_INIT_LORA, init_lora);
    return true;
}

// The folder did not exist when this run chose where to start.
static bool lock_new_folder(Run *run, Error *error) {
    const char *folder = run->options->output_dir;
    return lock_folder(run, error) &&
           (!directory_has(folder, RUN_RECORD_FILE) ||
            fail(error,
                 "another dit-train has just written to %s; run this one again, or use another --output-dir",
                 folder));
}

static bool check_outputs(Run *run, Error *error) {
    bool has_steps_left = run->resume.step < run->options->total_steps;
    run->manifest = manifest_open(run->options->output_dir);
    adopt_files(&run->manifest, run->model, run->name, run->resume.checkpoint.path);
    return (!has_steps_left || folder_check_saves(run->options, run->name, run->resume.step, error)) &&
           export_check(&(Export){run->model, run->name, .manifest = &run->manifest}, has_steps_left, error);
}

static bool list_images(Run *run, const Checkpoint *resumed, Error *error) {
    const Trainer *t = run->trainer;
    // A base model that merely lies in a run's folder has no record of a fine-tune in it.
    bool is_tuned = tensor_files_metadata(t->model.base.tensors, METADATA_SETTINGS);
    bool ok = resumed ? run_images_load(resumed->path, t->cache, &run->images, error)
                      : run_images_add_origin(&run->images, t->options->init_lora, t->cache, error) &&
                            run_images_add_origin(&run->images,
                                                  is_tuned ? model_source_name(t->model.source) : NULL,
                                                  t->cache, error);
    run_images_add(&run->images, &t->data.samples);
    return ok;
}

static bool train(Run *run, const Options *parsed, Error *error) {
    Trainer *t = run->trainer;
    const char *folder = run->options->output_dir;
    // A new folder is made only once the run is known to fit.
    bool is_new = !path_exists(folder);
    if (!folder_check(run->model, &t->data.samples, error) || (!is_new && !lock_folder(run, error)) ||
        !settings_create(run->model, &t->data, parsed, &run->settings, error) ||
        !resume_find(run->model, parsed, run->settings, &run->resume, error) || !check_outputs(run, error) ||
        !worker_ranks_start(t, run->settings, &run->resume, error))
        return false;
    run->checkpoint_step = run->resume.step;
    if (run->resume.step >= t->options->total_steps)
        return finish_again(run, parsed, error);
    const Checkpoint *resumed = run->resume.checkpoint.path ? &run->resume.checkpoint : NULL;
    if (resumed)
        log_note("going on from %s", resumed->path);
    if (!list_images(run, resumed, error))
        return false;
    tool_catch_stop_signals();
    // The disk is checked again once started, since the engine's temporary file may share it.
    if (!plan_run(run, error) || (is_new && !lock_new_folder(run, error)) ||
        !trainer_start(t, resumed, error) || !folder_check_disk(run->model, run->resume.step, error) ||
        !clear_leftovers(run, error) || !describe_run(run, parsed, error) ||
        !metrics_log_open(&run->log, run->options, t->model.runtime, t->stepper.at.step, error))
        return false;
    char *last = run_checkpoint_path(folder, t->options->total_steps);
    bool ok =
        end_run(run, metrics_log_status(&run->log, "running", error) && take_steps(run, error), last, error);
    free(last);
    return ok;
}

bool train_run(Trainer *trainer, const Options *parsed, Error *error) {
    Run run = {trainer, trainer->options, &trainer->model, run_name(trainer->options), .lock = -1};
    bool ok = train(&run, parsed, error);
    metrics_log_close(&run.log);
    manifest_close(&run.manifest);
    checkpoint_close(&run.resume.checkpoint);
    run_images_release(&run.images);
    json_decref(run.settings);
    file_unlock(run.lock);
    free(run.name);
    return ok;
}
