#include "train/output/export.h"

#include "adapters/files/metadata.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/output.h"
#include "checkpoint/run_folder.h"
#include "model_files/contents.h"
#include "model_files/export.h"
#include "train/output/model_card.h"
#include "train/output/result_format.h"

#include <unistd.h>

// kohya's own form for a whole model is the single file.
static bool wants_single_file(const TrainModel *m) {
    const char *format = m->options->save_format;
    return !strcmp(format, "single-file") || (!m->adapter && !strcmp(format, "kohya"));
}

static bool check_single_file(const Export *e, RunFile file, bool is_own, Error *error) {
    return (strcmp(file.name, ADAPTER_FILE_NAME) != 0 && strcmp(file.name, RUN_EMA_LORA_FILE) != 0 &&
            output_check_own(file.path, is_own, error)) ||
           fail_usage(error, "--save-format %s would overwrite %s; give another --output-name",
                      e->model->options->save_format, file.path);
}

bool export_check(const Export *e, bool has_steps_left, Error *error) {
    const TrainModel *m = e->model;
    for (int i = 0; has_steps_left && i < result_count(m); i++) {
        AUTO_FILES ResultFiles f = result_files(m, i, NULL);
        bool is_own = manifest_source(e->manifest, f.weights.name);
        if (!output_check_own(f.weights.path, is_own, error))
            return fail_usage(
                error, "the result would replace %s, which %s", f.weights.path,
                is_own ? "is an input of this command; copy it elsewhere, or use another --output-dir"
                       : "is not the file that this run wrote; move it, or use another --output-dir");
        if (wants_single_file(m) &&
            !check_single_file(e, f.single_file, manifest_source(e->manifest, f.single_file.name), error))
            return false;
    }
    if (!m->adapter || wants_single_file(m))
        return true;
    if (!train_options_check_format(m->options, error))
        return false;
    if (m->adapter->settings.kind->comfy_needs_merge)
        log_note(
            "ComfyUI needs a %s as a merged model: add --save-format single-file, or run `dit-lora merge` "
            "on the result",
            m->adapter->settings.kind->title);
    adapter_warn_of_layers(m->adapter->layers, m->adapter->layer_count, m->config.family, result_layout(m));
    return true;
}

// A merge keeps the base model's number types, unless the user chose one.
static ModelExport export_of_base(const TrainModel *m) {
    return (ModelExport){m->base, .strength = 1,
                         .has_type = !m->adapter || m->options->save_precision != SAVE_AUTO,
                         .type = result_type(m)};
}

int64_t export_single_file_bytes(const TrainModel *m) {
    if (!wants_single_file(m))
        return 0;
    ModelExport export = export_of_base(m);
    return result_count(m) * (m->base.tensors ? model_export_bytes(&export)
                              : m->adapter    ? 0
                                              : result_bytes(m));
}

static bool convert_to_single_file(const TrainModel *m, const char *from, const char *to, Error *error) {
    AdapterFile adapter = {0};
    TensorFiles *tuned = NULL;
    bool ok = m->adapter ? adapter_file_open(from, m->config.family, &adapter, error)
                         : tensor_files_open(from, &tuned, error);
    ModelExport export = export_of_base(m);
    if (ok && m->adapter) {
        export.adapter = &adapter;
        export.metadata = adapter_merged_metadata(&adapter);
    } else if (ok) {
        export = (ModelExport){{m->base.config, tuned}, .metadata = tensor_files_copy_metadata(tuned)};
    }
    ok = ok && model_export_file(&export, model_source_family(m->source), to, error);
    json_decref(export.metadata);
    tensor_files_close(tuned);
    adapter_file_close(&adapter);
    return ok;
}

// A hash of all that decides the single file's bytes, which the manifest keeps as its source.
static bool single_file_source(const TrainModel *m, const char *from, HashText *text, Error *error) {
    Hash parts[2];
    if (!hash_file(from, &parts[0], error) ||
        !content_of_part(m->source, "transformer", m->content_notes, &parts[1], error))
        return false;
    ModelExport export = export_of_base(m);
    Hasher *hasher = hasher_new();
    hasher_add(hasher, parts, sizeof parts);
    hasher_add_string(hasher, export.has_type ? dtype_name(export.type) : "");
    *text = hash_hex(hasher_finish(hasher));
    return true;
}

// Without a manifest, the only way to tell that the file is up to date is to make it again and compare.
static bool write_single_file(const Export *e, const ResultFiles *f, const char *from, Error *error) {
    RunFile file = f->single_file;
    const char *folder = e->manifest->folder, *old_source = manifest_source(e->manifest, file.name);
    AUTO_FREE char *partial = run_partial_path(folder);
    HashText source;
    bool ok =
        check_single_file(e, file, old_source, error) && single_file_source(e->model, from, &source, error);
    if (ok && !(old_source && strcmp(old_source, source.text) == 0))
        ok = run_remove_partial(folder, error) && convert_to_single_file(e->model, from, partial, error) &&
             (!e->manifest->exists && run_files_are_equal(partial, file.path)
                  ? run_remove_partial(folder, error)
                  : manifest_commit(e->manifest, file.name, source.text, error));
    if (ok)
        log_note("the %s model as one file is %s", f->result ? "averaged" : "whole", file.path);
    return ok;
}

// `is_current` says that the file in place is of this step, though perhaps in another format.
static bool update_weights(const Export *e, const ResultFiles *f, bool is_current, Error *error) {
    const TrainModel *m = e->model;
    const char *path = f->weights.path, *from = f->saved ? f->saved : path;
    AUTO_FORMAT ResultFormat saved = {0}, present = {0};
    if (!result_format_read(m, from, &saved, error))
        return false;
    AUTO_FORMAT ResultFormat wanted = result_format_wanted(m, &saved);
    bool is_as_saved = result_format_equal(&saved, &wanted);
    if ((is_current && result_format_read(m, path, &present, &(Error){0}) &&
         result_format_equal(&present, &wanted)) ||
        (is_as_saved && run_files_are_equal(path, from)))
        return manifest_drop_old_hashes(e->manifest, f->weights.name, error);
    AUTO_FREE char *partial = run_partial_path(e->manifest->folder);
    // A whole model is hard-linked if the file system allows, which saves disk and time.
    return run_remove_partial(e->manifest->folder, error) &&
           (is_as_saved ? (!m->adapter && link(from, partial) == 0) || file_copy(from, partial, error)
                        : result_format_write(m, f->result, e->opened, from, &wanted, partial, error)) &&
           manifest_commit(e->manifest, f->weights.name, NULL, error);
}

static bool copy_model_config(const Export *e, const char *name, Error *error) {
    AUTO_FREE char *from = path_join(e->checkpoint, name), *text = NULL;
    return !manifest_may_replace(e->manifest, name) ||
           (file_read(from, GIB, &text, NULL, error) && manifest_put_text(e->manifest, name, text, error));
}

// Sets `*weights` to the path in `f` that then holds the result, or to NULL if none does.
static bool write_result(const Export *e, const ResultFiles *f, const char **weights, Error *error) {
    const char *path = f->weights.path;
    bool is_own = manifest_source(e->manifest, f->weights.name);
    bool may_write =
        (f->saved || is_own || !path_exists(path)) && output_check_own(path, is_own, &(Error){0});
    *weights = may_write ? path : f->saved;
    if (!may_write)
        log_warning("%s is %s, and is left alone%s%s", path,
                    is_own ? "an input of this command" : "not the file that this run wrote",
                    f->saved ? "; the run's result is " : "", f->saved ? f->saved : "");
    else if (!update_weights(e, f, is_own && e->was_exported, error) ||
             (f->config_name && f->saved && !copy_model_config(e, f->config_name, error)))
        return false;
    if (!wants_single_file(e->model))
        return true;
    return *weights ? write_single_file(e, f, *weights, error)
                    : fail(error, "%s has neither its result nor its last checkpoint to make one file of",
                           e->manifest->folder);
}

static bool write_card(const Export *e, const ResultFiles *f, const char *weights, Error *error) {
    // A finished run of the first release keeps its card, unless this command has changed a result.
    if (!e->manifest->exists && e->was_exported && directory_has(e->manifest->folder, MODEL_CARD_FILE))
        return true;
    AUTO_FORMAT ResultFormat format = {0};
    return result_format_read(e->model, weights, &format, error) &&
           model_card_write(e->model, e->manifest, format.metadata,
                            wants_single_file(e->model) ? f->single_file.name : NULL, error);
}

bool export_write(const Export *e, Error *error) {
    const TrainModel *m = e->model;
    AUTO_FILES ResultFiles trained = result_files(m, 0, e->checkpoint),
                           averaged = result_files(m, 1, e->checkpoint);
    const char *weights = NULL, *averaged_weights;
    bool ok = write_result(e, &trained, &weights, error) &&
              (result_count(m) == 1 || write_result(e, &averaged, &averaged_weights, error)) &&
              (!weights || write_card(e, &trained, weights, error));
    if (ok && weights) {
        AUTO_FREE char *shown = m->adapter ? string_copy(weights) : path_directory(weights);
        log_note("finished %lld steps: the result is %s", (long long)e->step, shown);
    }
    return ok;
}
