#include "train/output/export.h"
#include "model_files/contents.h"

#include "adapters/files/metadata.h"
#include "adapters/files/write.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/output.h"
#include "checkpoint/run_folder.h"
#include "model_files/export.h"
#include "train/output/metrics_log.h"
#include "train/output/model_card.h"
#include "train/output/result.h"
#include "train/output/result_format.h"

#include <unistd.h>

// kohya's own form for a whole model is the single file.
static bool wants_single_file(const Trainer *t) {
    const char *format = t->options->save_format;
    return !strcmp(format, "single-file") || (!t->lora && !strcmp(format, "kohya"));
}

static char *single_file_name(const Export *d, int result) {
    return string_format("%s%s.safetensors", d->name, result ? "_ema" : "");
}

// In the run's folder and in a checkpoint. An adapter has no config.
static char *result_file_name(const Trainer *t, int result, const char *of_model) {
    return t->lora ? string_copy(result_name(t, result)) : path_join(result_name(t, result), of_model);
}

static char *in_folder(const Export *d, const char *name) {
    return path_join(d->trainer->options->output_dir, name);
}

static char *in_checkpoint(const Export *d, int64_t step, const char *name) {
    char *checkpoint = run_checkpoint_path(d->trainer->options->output_dir, step);
    char *path = path_join(checkpoint, name);
    free(checkpoint);
    return path;
}

// -1 unless the file records a step and the settings of a run of dit's.
static int64_t recorded_step(const ResultForm *form) {
    const char *step = json_string_value(json_object_get(form->metadata, METADATA_STEPS));
    return step && json_object_get(form->metadata, METADATA_SETTINGS) ? strtoll(step, NULL, 10) : -1;
}

// In a run that keeps no record: the result of the step at which it finished, as saved or in the other
// layout.
static bool looks_delivered(const Export *d, const char *name, const ResultForm *form, int64_t finished) {
    int64_t step = recorded_step(form);
    char *path = in_folder(d, name), *saved = in_checkpoint(d, step, name);
    ResultForm saved_form = {0};
    Error absent;
    bool looks = step >= 0 && (!finished || step == finished) &&
                 (!result_form_read(d->trainer, saved, &saved_form, &absent) ||
                  saved_form.layout != form->layout || run_files_are_equal(path, saved));
    result_form_release(&saved_form);
    free(saved);
    free(path);
    return looks;
}

// A model is linked to its checkpoint, and so shares its damage. What a user copies over it has another step.
static bool shares_checkpoint(const Export *d, const char *name, const ResultForm *form, int64_t finished) {
    char *path = in_folder(d, name), *saved = in_checkpoint(d, finished, name);
    bool shares = path_is_same(path, saved) && (!form->metadata || recorded_step(form) == finished);
    free(saved);
    free(path);
    return shares;
}

// Those that the record does not show to be dit's, and that are so all the same.
static void adopt_result(const Export *d, int result) {
    const Trainer *t = d->trainer;
    char *name = result_file_name(t, result, MODEL_WEIGHTS_FILE), *path = in_folder(d, name);
    char *config = result_file_name(t, result, MODEL_CONFIG_FILE);
    char *newest = d->checkpoint ? path_join(d->checkpoint, name) : NULL;
    int64_t finished = metrics_log_finished_step(t->options->output_dir);
    ResultForm form;
    Error unreadable;
    result_form_read(t, path, &form, &unreadable);
    bool is_of_other_step = finished && recorded_step(&form) >= 0 && recorded_step(&form) != finished;
    if (shares_checkpoint(d, name, &form, finished) ||
        (newest && !is_of_other_step && run_files_are_equal(path, newest)) ||
        (!d->manifest->exists && looks_delivered(d, name, &form, finished))) {
        manifest_adopt(d->manifest, name);
        if (!d->manifest->exists)
            manifest_adopt(d->manifest, config);
    }
    result_form_release(&form);
    free(newest);
    free(config);
    free(path);
    free(name);
}

// In a run that keeps no record, whatever its --save-format is now.
static void adopt_single_file(const Export *d, int result) {
    char *name = single_file_name(d, result), *path = in_folder(d, name);
    TensorFiles *files = NULL;
    Error unreadable;
    if (file_kind(path) == FILE_TRANSFORMER && tensor_files_open(path, &files, &unreadable) &&
        tensor_files_metadata(files, METADATA_SETTINGS))
        manifest_adopt(d->manifest, name);
    tensor_files_close(files);
    free(path);
    free(name);
}

static bool check_result(const Export *d, int result, Error *error) {
    char *name = result_file_name(d->trainer, result, MODEL_WEIGHTS_FILE), *path = in_folder(d, name);
    bool is_own = manifest_source(d->manifest, name);
    bool ok =
        output_check_own(path, is_own, error) ||
        fail_usage(error, "the result would replace %s, which %s", path,
                   is_own ? "is an input of this command; copy it elsewhere, or use another --output-dir"
                          : "is not the file that this run wrote; move it, or use another --output-dir");
    free(path);
    free(name);
    return ok;
}

// `source` may be NULL. It gets what the file that is there was made from, or NULL.
static bool check_single_file(const Export *d, int result, const char **source, Error *error) {
    char *name = single_file_name(d, result), *path = in_folder(d, name);
    const char *found = manifest_source(d->manifest, name);
    bool ok = (strcmp(name, ADAPTER_FILE_NAME) != 0 && strcmp(name, RUN_EMA_LORA_FILE) != 0 &&
               output_check_own(path, found, error)) ||
              fail_usage(error, "--save-format %s would overwrite %s; give another --output-name",
                         d->trainer->options->save_format, path);
    if (source)
        *source = found;
    free(path);
    free(name);
    return ok;
}

bool export_check(const Export *d, bool has_steps_left, Error *error) {
    const Trainer *t = d->trainer;
    bool is_unrecorded_run = !d->manifest->exists && folder_is_run(t->options->output_dir);
    if (is_unrecorded_run)
        model_card_adopt(d->manifest);
    for (int i = 0; i < result_count(t); i++) {
        adopt_result(d, i);
        if (is_unrecorded_run)
            adopt_single_file(d, i);
        if (has_steps_left &&
            (!check_result(d, i, error) || (wants_single_file(t) && !check_single_file(d, i, NULL, error))))
            return false;
    }
    if (!t->lora || wants_single_file(t))
        return true;
    bool is_kohya = result_layout(t) == LAYOUT_KOHYA;
    if (!train_options_check_format(t->options, error))
        return false;
    if (t->lora->settings.is_dora)
        log_note(
            "ComfyUI needs a DoRA as a merged model: add --save-format single-file, or run `dit-lora merge` "
            "on the result");
    for (int i = 0; is_kohya && i < t->lora->layer_count; i++)
        if (adapter_warn_of_kohya_layer(model_source_family(t->source)->publisher, t->lora->layers[i].module))
            break;
    return true;
}

// A merge keeps the base model's number types, unless the user chose one.
static ModelExport export_of_base(const Trainer *t) {
    return (ModelExport){t->base, .strength = 1,
                         .has_type = !t->lora || t->options->save_precision != SAVE_AUTO,
                         .type = result_type(t)};
}

int64_t export_bytes(const Trainer *t) {
    if (!wants_single_file(t))
        return 0;
    ModelExport export = export_of_base(t);
    return result_count(t) * (t->base.tensors ? model_export_bytes(&export) : t->lora ? 0 : result_bytes(t));
}

static bool export_result(const Trainer *t, const char *from, const char *to, Error *error) {
    AdapterFile adapter = {0};
    TensorFiles *tuned = NULL;
    bool ok = t->lora ? adapter_file_open(from, &adapter, error) : tensor_files_open(from, &tuned, error);
    ModelExport export = export_of_base(t);
    if (ok && t->lora) {
        export.adapter = &adapter;
        export.metadata = adapter_merged_metadata(&adapter);
    } else if (ok) {
        export = (ModelExport){{t->base.config, tuned}, .metadata = tensor_files_copy_metadata(tuned)};
    }
    ok = ok && model_export_file(&export, model_source_family(t->source)->publisher, to, error);
    json_decref(export.metadata);
    tensor_files_close(tuned);
    adapter_file_close(&adapter);
    return ok;
}

// All that decides the single file's bytes.
static bool single_file_source(const Trainer *t, const char *from, HashText *text, Error *error) {
    Hash parts[2];
    if (!hash_file(from, &parts[0], error) ||
        !content_of_part(t->source, "transformer", t->content_notes, &parts[1], error))
        return false;
    ModelExport export = export_of_base(t);
    Hasher *hasher = hasher_new();
    hasher_add(hasher, parts, sizeof parts);
    hasher_add_string(hasher, export.has_type ? dtype_name(export.type) : "");
    *text = hash_hex(hasher_finish(hasher));
    return true;
}

// A run that keeps no record cannot tell that its file is up to date before it has merged it again.
static bool write_single_file(const Export *d, int result, const char *from, Error *error) {
    const char *folder = d->trainer->options->output_dir, *present;
    char *name = single_file_name(d, result), *path = in_folder(d, name), *aside = run_partial_path(folder);
    HashText source;
    bool ok = check_single_file(d, result, &present, error) &&
              single_file_source(d->trainer, from, &source, error) &&
              ((present && strcmp(present, source.text) == 0) ||
               (run_remove_partial(folder, error) && export_result(d->trainer, from, aside, error) &&
                (!d->manifest->exists && run_files_are_equal(aside, path)
                     ? run_remove_partial(folder, error)
                     : manifest_commit(d->manifest, name, source.text, error))));
    if (ok)
        log_note("the %s model as one file is %s", result ? "averaged" : "whole", path);
    free(aside);
    free(path);
    free(name);
    return ok;
}

// A whole model is linked where the file system allows, to save its size in disk and time. `form` is NULL to
// keep the stored one.
static bool replace_result(const Export *d, int result, const char *stored, const ResultForm *form,
                           Error *error) {
    const Trainer *t = d->trainer;
    char *name = result_file_name(t, result, MODEL_WEIGHTS_FILE);
    char *aside = run_partial_path(t->options->output_dir);
    bool ok = run_remove_partial(t->options->output_dir, error) &&
              (form ? result_form_write(t, result, d->opened, stored, form, aside, error)
                    : (!t->lora && link(stored, aside) == 0) || file_copy(stored, aside, error)) &&
              manifest_commit(d->manifest, name, NULL, error);
    free(aside);
    free(name);
    return ok;
}

// `path` may be replaced. If `is_current`, it is of this step, though perhaps in another form.
static bool update_result(const Export *d, int result, const char *stored, const char *path, bool is_current,
                          Error *error) {
    ResultForm form, wanted = {0}, present = {0};
    Error unreadable;
    bool ok = result_form_read(d->trainer, stored, &form, error);
    if (ok) {
        wanted = result_form_wanted(d->trainer, &form);
        bool is_as_stored = result_form_equal(&form, &wanted);
        ok = (is_current && result_form_read(d->trainer, path, &present, &unreadable) &&
              result_form_equal(&present, &wanted)) ||
             (is_as_stored && run_files_are_equal(path, stored)) ||
             replace_result(d, result, stored, is_as_stored ? NULL : &wanted, error);
    }
    result_form_release(&present);
    result_form_release(&wanted);
    result_form_release(&form);
    return ok;
}

static bool write_model_config(const Export *d, int result, Error *error) {
    char *name = result_file_name(d->trainer, result, MODEL_CONFIG_FILE);
    char *from = path_join(d->checkpoint, name), *text = NULL;
    bool ok = !manifest_may_replace(d->manifest, name) ||
              (file_read(from, GIB, &text, NULL, error) && manifest_put_text(d->manifest, name, text, error));
    free(text);
    free(from);
    free(name);
    return ok;
}

// Sets `*weights` to the file that then holds the run's result, which the caller frees; or to NULL.
static bool write_result(const Export *d, int result, char **weights, Error *error) {
    const Trainer *t = d->trainer;
    char *name = result_file_name(t, result, MODEL_WEIGHTS_FILE), *path = in_folder(d, name);
    char *stored = d->checkpoint ? path_join(d->checkpoint, name) : NULL;
    bool is_own = manifest_source(d->manifest, name), ok = true;
    Error refusal;
    if ((stored || is_own || !path_exists(path)) && output_check_own(path, is_own, &refusal)) {
        ok = update_result(d, result, stored ? stored : path, path, is_own && d->was_delivered, error) &&
             manifest_drop_old_hashes(d->manifest, name, error) &&
             (t->lora || !stored || write_model_config(d, result, error));
        *weights = string_copy(path);
    } else {
        log_warning("%s is %s, and is left alone%s%s", path,
                    is_own ? "an input of this command" : "not the file that this run wrote",
                    stored ? "; the run's result is " : "", stored ? stored : "");
        *weights = stored ? string_copy(stored) : NULL;
    }
    free(stored);
    free(path);
    free(name);
    return ok;
}

static bool write_card(const Export *d, const char *weights, Error *error) {
    // A run that keeps no record has a card of its own time, which stays unless the result has changed.
    if (!d->manifest->exists && d->was_delivered && directory_has(d->manifest->folder, "README.md"))
        return true;
    char *single = wants_single_file(d->trainer) ? single_file_name(d, 0) : NULL;
    ResultForm form;
    bool ok = result_form_read(d->trainer, weights, &form, error) &&
              model_card_write(d->trainer, d->manifest, d->name, form.metadata, single, error);
    result_form_release(&form);
    free(single);
    return ok;
}

bool export_write(const Export *d, Error *error) {
    const Trainer *t = d->trainer;
    char *weights[2] = {0};
    bool ok = true;
    for (int i = 0; ok && i < result_count(t); i++)
        ok = write_result(d, i, &weights[i], error) &&
             (!wants_single_file(t) ||
              (weights[i]
                   ? write_single_file(d, i, weights[i], error)
                   : fail(error, "%s has neither its result nor its last checkpoint to make one file of",
                          t->options->output_dir)));
    ok = ok && (!weights[0] || write_card(d, weights[0], error));
    if (ok && weights[0]) {
        char *shown = t->lora ? string_copy(weights[0]) : path_directory(weights[0]);
        log_note("finished %lld steps: the result is %s", (long long)t->at.step, shown);
        free(shown);
    }
    free(weights[0]);
    free(weights[1]);
    return ok;
}
