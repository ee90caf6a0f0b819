#include "train/output/adopt.h"

#include "adapters/files/metadata.h"
#include "base/files.h"
#include "base/memory.h"
#include "checkpoint/output.h"
#include "checkpoint/run_folder.h"
#include "train/output/metrics_log.h"
#include "train/output/result_format.h"

static char *in_checkpoint(const TrainModel *m, int64_t step, const char *name) {
    AUTO_FREE char *checkpoint = run_checkpoint_path(m->options->output_dir, step);
    return path_join(checkpoint, name);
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
    AUTO_FORMAT ResultFormat saved_format = {0};
    Error absent;
    return step >= 0 && (!finished || step == finished) &&
           (!result_format_read(m, saved, &saved_format, &absent) || saved_format.layout != format->layout ||
            run_files_are_equal(weights.path, saved));
}

static void adopt_result(Manifest *manifest, const TrainModel *m, const ResultFiles *f) {
    int64_t finished = metrics_log_finished_step(manifest->folder);
    AUTO_FORMAT ResultFormat format = {0};
    Error unreadable;
    result_format_read(m, f->weights.path, &format, &unreadable);
    int64_t step = recorded_step(&format);
    bool is_of_other_step = finished && step >= 0 && step != finished;
    // A whole model is a hard link into its checkpoint, so damage to one shows in both. A file that the user
    // has copied over the link records another step.
    AUTO_FREE char *last = in_checkpoint(m, finished, f->weights.name);
    bool is_linked = path_is_same(f->weights.path, last) && (!format.metadata || step == finished);
    if (is_linked || (f->saved && !is_of_other_step && run_files_are_equal(f->weights.path, f->saved)) ||
        (!manifest->exists && looks_exported(m, f->weights, &format, finished))) {
        manifest_adopt(manifest, f->weights.name);
        if (!manifest->exists && f->config_name)
            manifest_adopt(manifest, f->config_name);
    }
}

void adopt_files(Manifest *manifest, const TrainModel *m, const char *checkpoint) {
    bool is_of_first_release = !manifest->exists && folder_is_run(manifest->folder);
    if (is_of_first_release) {
        manifest_adopt(manifest, RUN_CONFIG_FILE);
        manifest_adopt_cards(manifest);
    }
    for (int i = 0; i < result_count(m); i++) {
        AUTO_FILES ResultFiles files = result_files(m, i, checkpoint);
        adopt_result(manifest, m, &files);
        RunFile single = files.single_file; // whatever --save-format is now
        if (is_of_first_release && file_kind(single.path) == FILE_TRANSFORMER &&
            run_file_has_settings(single.path))
            manifest_adopt(manifest, single.name);
    }
}
