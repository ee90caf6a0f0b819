#include "train/worker_ranks.h"

#include "base/files.h"
#include "base/memory.h"
#include "ranks/ranks.h"
#include "train/output/settings.h"

static bool check_same_run(const Trainer *t, const json_t *settings, Error *error) {
    // Only rank 0 hashes the whole model, so the ranks compare just its fingerprint.
    json_auto_t *shared = json_deep_copy(settings);
    json_object_del(shared, SETTING_MODEL_CONTENT);
    AUTO_FREE char *text = json_to_text(shared, false);
    string_append(&text, "%lld", (long long)t->options->total_steps);
    Hash hash = hash_string(text);
    int other;
    return ranks_find_different(&hash, sizeof hash, &other, error) &&
           (!other ||
            fail_usage(error,
                       "rank %d has other samples, model files or settings than rank 0; give every host "
                       "the same cache, model and command",
                       other));
}

bool worker_ranks_start(const Trainer *t, const json_t *settings, Resume *resume, Error *error) {
    return check_same_run(t, settings, error) && ranks_broadcast(&resume->step, sizeof resume->step, error) &&
           ranks_broadcast(&resume->micro_batch, sizeof resume->micro_batch, error) &&
           ranks_broadcast_text(&resume->checkpoint.path, error);
}

bool worker_ranks_take_requests(bool can_save, SignalRequests *requests, Error *error) {
    double counts[] = {can_save && tool_take_save_request(), tool_stop_requested(), !can_save};
    bool ok = ranks_sum(counts, COUNT_OF(counts), error);
    *requests = counts[2] > 0 ? (SignalRequests){0} : (SignalRequests){counts[0] > 0, counts[1] > 0};
    return ok;
}

// Rank 0 has sent only its path.
static bool open_checkpoint(Checkpoint *checkpoint, Error *error) {
    if (!path_is_directory(checkpoint->path))
        return fail(
            error,
            "rank 0 goes on from %s, which is not on this host; copy it here, or use an --output-dir that "
            "all hosts share",
            checkpoint->path);
    AUTO_FREE char *path = checkpoint->path;
    return checkpoint_open(path, checkpoint, error);
}

static bool take_steps(Trainer *t, const Resume *resume, Error *error) {
    tool_catch_stop_signals();
    // The folder is made here too, since a temporary file may go in it.
    const char *folder = t->options->output_dir;
    if (!trainer_plan(t, (JobNeeds){0, 0, folder, resume->micro_batch}, error) ||
        !directory_create(folder, error) ||
        !trainer_start(t, resume->checkpoint.path ? &resume->checkpoint : NULL, error))
        return false;
    Stepper *s = &t->stepper;
    for (SignalRequests asked = {0}; s->at.step < t->options->total_steps && !asked.stop;) {
        StepResult result;
        if (!step_take(s, &result, error))
            return s->cache_read_failed && step_end_after_failed_read(s, error);
        if (!worker_ranks_take_requests(true, &asked, error) || !runtime_serve_shards(s->runtime, error))
            return false;
    }
    return true;
}

bool worker_rank_run(Trainer *t, Error *error) {
    json_auto_t *settings = NULL;
    Resume resume = {0};
    bool ok = settings_create(&t->model, &t->data, &settings, error) &&
              worker_ranks_start(t, settings, &resume, error) &&
              (resume.step >= t->options->total_steps ||
               ((!resume.checkpoint.path || open_checkpoint(&resume.checkpoint, error)) &&
                take_steps(t, &resume, error)));
    checkpoint_close(&resume.checkpoint);
    return ok;
}
