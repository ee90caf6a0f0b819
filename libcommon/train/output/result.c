#include "train/output/result.h"

#include "adapters/files/write.h"
#include "base/files.h"
#include "base/memory.h"
#include "checkpoint/run_folder.h"
#include "train/output/inherit.h"
#include "train/output/result_metadata.h"

DType result_type(const Trainer *t) {
    const TrainOptions *o = t->options;
    if (o->save_precision == SAVE_AUTO)
        return strcmp(o->runtime.mixed_precision, "no") == 0 ? DTYPE_F32 : DTYPE_BF16;
    return o->save_precision == SAVE_BF16   ? DTYPE_BF16
           : o->save_precision == SAVE_FP16 ? DTYPE_F16
                                            : DTYPE_F32;
}

// Then the state need not hold the weights a second time.
static bool result_is_exact(const Trainer *t) {
    const Parameters *p = runtime_parameters(t->runtime);
    return !t->lora && result_type(t) == p->types[p->master];
}

int result_count(const Trainer *t) {
    return runtime_parameters(t->runtime)->used[STATE_AVERAGE] ? 2 : 1;
}

const char *result_name(const Trainer *t, int result) {
    static const char *const adapters[] = {ADAPTER_FILE_NAME, RUN_EMA_LORA_FILE};
    static const char *const models[] = {RUN_MODEL_FOLDER, RUN_EMA_MODEL_FOLDER};
    return t->lora ? adapters[result] : models[result];
}

AdapterLayout result_layout(const Trainer *t) {
    return t->lora && !strcmp(t->options->save_format, "kohya") ? LAYOUT_KOHYA : LAYOUT_DIFFUSERS;
}

// The zeros that kohya's fused layers hold bring a usual adapter to less than twice its size.
int64_t result_bytes(const Trainer *t) {
    return parameters_trained_elements(runtime_parameters(t->runtime)) * dtype_bytes(result_type(t)) *
           (result_layout(t) == LAYOUT_KOHYA ? 2 : 1);
}

int64_t result_checkpoint_bytes(const Trainer *t) {
    return checkpoint_state_bytes(runtime_parameters(t->runtime)) +
           (result_count(t) - result_is_exact(t)) * result_bytes(t);
}

static bool save_adapter(const Trainer *t, const json_t *settings, StateKind state, const char *path,
                         Error *error) {
    AdapterFormat format = {result_layout(t), model_source_family(t->source)->publisher, result_type(t),
                            result_metadata(t, settings)};
    bool ok = adapter_save(path, t->lora, t->runtime, state, &format, error);
    json_decref(format.metadata);
    return ok;
}

bool result_save_adapter(const Trainer *t, const json_t *settings, const char *path, Error *error) {
    StateKind master = runtime_parameters(t->runtime)->master;
    if (!path_exists(path))
        return save_adapter(t, settings, master, path, error);
    const char *folder = t->options->output_dir;
    char *aside = run_partial_path(folder);
    bool ok = save_adapter(t, settings, master, aside, error) &&
              (run_files_are_equal(aside, path)
                   ? run_remove_partial(folder, error)
                   : run_set_aside(folder, path, error) && path_rename(aside, path, error));
    free(aside);
    return ok;
}

static bool save_model(const Trainer *t, const json_t *settings, StateKind state, const char *path,
                       json_t *checksums, Error *error) {
    Hash hash = {0};
    json_t *metadata = result_metadata(t, settings);
    bool ok = model_folder_save(path, t->base, t->runtime, state, result_type(t), metadata, &hash, error);
    char *name = path_join(path_name(path), MODEL_WEIGHTS_FILE);
    json_object_set_new(checksums, name, json_string(hash_hex(hash).text));
    free(name);
    json_decref(metadata);
    return ok;
}

typedef struct {
    const Trainer *trainer;
    const json_t *settings;
    const char *adapter;
} Results;

static bool write_results(const void *context, const char *folder, json_t *checksums, Error *error) {
    const Results *results = context;
    const Trainer *t = results->trainer;
    bool ok = true;
    for (int i = 0; ok && i < result_count(t); i++) {
        char *path = path_join(folder, result_name(t, i));
        StateKind state = i ? STATE_AVERAGE : runtime_parameters(t->runtime)->master;
        ok = !t->lora ? save_model(t, results->settings, state, path, checksums, error)
             : i      ? save_adapter(t, results->settings, state, path, error)
                      : file_copy(results->adapter, path, error);
        free(path);
    }
    return ok;
}

bool result_save_checkpoint(const Trainer *t, json_t *settings, const char *adapter, Error *error) {
    Results results = {t, settings, adapter};
    CheckpointContents contents = {
        t->runtime, t->at,
        settings,   inheritable_without_paths(t->inheritable),
        &t->images, write_results,
        &results,   result_is_exact(t) ? RUN_MODEL_FOLDER "/" MODEL_WEIGHTS_FILE : NULL};
    bool ok = checkpoint_save(t->options->output_dir, &contents, error);
    json_decref(contents.options);
    return ok;
}
