#include "train/output/adopt.h"

#include "adapters/files/metadata.h"
#include "base/files.h"
#include "base/memory.h"
#include "checkpoint/output.h"
#include "checkpoint/run_folder.h"
#include "train/output/metrics_log.h"
#include "train/output/result_format.h"

static char *in_checkpoint(const TrainModel *m, int64_t step, const char *name) {
    char *checkpoint = run_checkpoint_path(m->options->output_dir, step), *path = path_join(checkpoint, name);
    free(checkpoint);
    return path;
}

// -1 unless the file records a step and the settings of a run of dit's.
static int64_t recorded_step(const ResultFormat *format) {
    const char *step = json_get_string(format->metadata, METADATA_STEPS);
    return step && json_object_get(format->metadata, METADATA_SETTINGS) ? strtoll(step, NULL, 10) : -1;
}

// The first release exported the result of the step at which the run finished, as saved or in the other
// layout.
static bool looks_exported(const TrainModel *m, RunFile weights, const ResultFormat *format,
                           int64_t finished) {
    int64_t step = recorded_step(format);
    AUTO_FREE char *saved = in_checkpoint(m, step, weights.name);
    ResultFormat saved_format = {0};
    Error absent;
    bool looks = step >= 0 && (!finished || step == finished) &&
                 (!result_format_read(m, saved, &saved_format, &absent) ||
                  saved_format.layout != format->layout || run_files_are_equal(weights.path, saved));
    json_decref(saved_format.metadata);
    return looks;
}

// A whole model is a hard link into its checkpoint, so damage to one shows in both. A file that the user has
// copied over the link records another step.
static bool is_linked(const TrainModel *m, RunFile weights, const ResultFormat *format, int64_t finished) {
    AUTO_FREE char *saved = in_checkpoint(m, finished, weights.name);
    return path_is_same(weights.path, saved) && (!format->metadata || recorded_step(format) == finished);
}

static void adopt_result(Manifest *manifest, const TrainModel *m, const ResultFiles *f) {
    int64_t finished = metrics_log_finished_step(manifest->folder);
    ResultFormat format;
    Error unreadable;
    result_format_read(m, f->weights.path, &format, &unreadable);
    bool is_of_other_step = finished && recorded_step(&format) >= 0 && recorded_step(&format) != finished;
    if (is_linked(m, f->weights, &format, finished) ||
        (f->saved && !is_of_other_step && run_files_are_equal(f->weights.path, f->saved)) ||
        (!manifest->exists && looks_exported(m, f->weights, &format, finished))) {
        manifest_adopt(manifest, f->weights.name);
        if (!manifest->exists && f->config_name)
            manifest_adopt(manifest, f->config_name);
    }
    json_decref(format.metadata);
}

// Whatever --save-format is now.
static void adopt_single_file(Manifest *manifest, RunFile file) {
    TensorFiles *tensors = NULL;
    Error unreadable;
    if (file_kind(file.path) == FILE_TRANSFORMER && tensor_files_open(file.path, &tensors, &unreadable) &&
        tensor_files_metadata(tensors, METADATA_SETTINGS))
        manifest_adopt(manifest, file.name);
    tensor_files_close(tensors);
}

void adopt_files(Manifest *manifest, const TrainModel *m, const char *run_name, const char *checkpoint) {
    bool is_of_first_release = !manifest->exists && folder_is_run(manifest->folder);
    if (is_of_first_release) {
        manifest_adopt(manifest, RUN_CONFIG_FILE);
        manifest_adopt_cards(manifest);
    }
    for (int i = 0; i < result_count(m); i++) {
        ResultFiles files = result_files(m, i, run_name, checkpoint);
        adopt_result(manifest, m, &files);
        if (is_of_first_release)
            adopt_single_file(manifest, files.single_file);
        result_files_release(&files);
    }
}
