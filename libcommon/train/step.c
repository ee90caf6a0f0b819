#include "train/step.h"

#include "base/clock.h"
#include "base/memory.h"
#include "flow/pass.h"
#include "models/tokens.h"
#include "ranks/ranks.h"
#include "train/loss_scale.h"
#include "train/optimizer.h"
#include "train/passes.h"

#include <math.h>

static bool is_alone(const Trainer *t) {
    return runtime_device(t->runtime)->ranks == 1;
}

// Notes a failed read of the cache. One of several ranks goes on with what its buffers hold, since the others
// wait for its part in the passes; they agree on it before the update.
static bool starve(Trainer *t, const Error *error) {
    if (!t->read_failed)
        t->starved_by = *error;
    t->read_failed = true;
    t->cache_read_failed = is_alone(t);
    return !is_alone(t);
}

static bool agree_on_reads(Trainer *t, Error *error) {
    double failures = t->read_failed;
    if (!ranks_sum(&failures, 1, error))
        return false;
    t->cache_read_failed = failures > 0;
    if (t->read_failed)
        *error = t->starved_by;
    else if (t->cache_read_failed)
        error_set(error, STATUS_FAILED,
                  "another rank cannot read its cache; run `dit-cache verify` on each host");
    return !t->cache_read_failed;
}

static bool read_conditioning(Trainer *t, const Draw *draw, Conditioning *rows, int64_t row, Error *error) {
    rows->sigmas[row] = draw->sigma;
    TextBatch vectors = text_batch_view(&rows->text, row);
    return dataset_text(&t->dataset, draw, &vectors, error) || starve(t, error);
}

// Windows hold this rank's samples, and are aligned to their numbers in the run, so a sample has the same row
// whenever the run resumed.
static bool move_window(Trainer *t, int64_t number, Error *error) {
    ModulationWindow *window = &t->window;
    int64_t start = number - number % window->inputs.samples;
    if (start == t->window_start)
        return true;
    double began = clock_seconds();
    for (int64_t row = 0; row < window->inputs.samples; row++) {
        Draw draw = dataset_draw(&t->dataset, &t->order, share_position(&t->share, &t->dataset, start + row));
        if (!read_conditioning(t, &draw, &window->inputs, row, error))
            return false;
    }
    if (!modulation_window_evaluate(window, t->runtime, t->options->recipe.guidance, error))
        return false;
    t->window_start = start;
    t->windows_evaluated++;
    t->window_seconds += clock_seconds() - began;
    return true;
}

// Copies the micro-batch's rows out of the window. Moving the window uses the scratch region, so this comes
// before any input of the pass is written.
static bool gather_modulation(Trainer *t, const MicroBatch *batch, float *rows, Error *error) {
    int64_t width = t->window.width;
    for (int64_t i = 0; i < batch->size; i++) {
        int64_t number = share_number(&t->share, &t->dataset, batch->draws[i].position);
        if (!move_window(t, number, error))
            return false;
        memcpy(rows + i * width, t->window.values + (number - t->window_start) * width,
               (size_t)width * sizeof(float));
    }
    return true;
}

static bool write_conditioning(Trainer *t, const Graph *g, const MicroBatch *batch, Error *error) {
    Conditioning rows = conditioning_create(&t->config, batch->size);
    bool ok = true;
    for (int64_t i = 0; ok && i < batch->size; i++)
        ok = read_conditioning(t, &batch->draws[i], &rows, i, error);
    ok = ok && conditioning_write(&rows, t->runtime, g, t->options->recipe.guidance, error);
    conditioning_release(&rows);
    return ok;
}

static bool write_model_inputs(Trainer *t, const Graph *g, const MicroBatch *batch, Error *error) {
    float *rows = t->window.graph ? NEW(float, batch->size * t->window.width) : NULL;
    PassInputs inputs = {batch->noisy, &batch->text, batch->positions, rows};
    bool ok = (rows ? gather_modulation(t, batch, rows, error) : write_conditioning(t, g, batch, error)) &&
              pass_write_inputs(t->runtime, g, &t->config, &inputs, error);
    free(rows);
    return ok;
}

static bool write_dropout_keys(Trainer *t, const Graph *g, const MicroBatch *batch, Error *error) {
    if (!t->lora || t->lora->settings.dropout == 0)
        return true;
    uint64_t *keys = NEW(uint64_t, batch->size);
    for (int64_t i = 0; i < batch->size; i++)
        keys[i] = batch->draws[i].dropout_key;
    bool ok = runtime_write(t->runtime, g, "dropout_keys", keys, DTYPE_I32, error);
    free(keys);
    return ok;
}

static bool read_predictions(Trainer *t, const Graph *g, const MicroBatch *batch, float *predictions,
                             Error *error) {
    PassShape shape = dataset_shape(&t->dataset, batch->draws[0].bucket, batch->size);
    int64_t count = dataset_latent_count(&t->dataset, batch->draws[0].bucket);
    float *tokens = NEW(float, batch->size *count);
    bool ok = runtime_read(t->runtime, g, "prediction", tokens, DTYPE_F32, error);
    for (int64_t i = 0; i < batch->size; i++)
        tokens_unpack(&t->config, shape, i, VELOCITY_TOKENS, tokens,
                      predictions + (batch->draws[i].position - t->at.samples) * count);
    free(tokens);
    return ok;
}

static const Graph *pass_of(const Trainer *t, const MicroBatch *batch) {
    return passes_find(t, batch->draws[0].bucket, batch->size);
}

// Queues the inputs of the next micro-batch, unless they have been.
static bool stage(Trainer *t, StepResult *result, Error *error) {
    if (t->cache_read_failed) {
        *error = t->starved_by;
        return false;
    }
    if (t->staged)
        return true;
    double began = clock_seconds();
    if (!loader_next(t->loader, &t->staged, error) && !starve(t, error))
        return false;
    result->data_seconds += clock_seconds() - began;
    Runtime *runtime = t->runtime;
    const MicroBatch *batch = t->staged;
    const Graph *g = pass_of(t, batch);
    return write_model_inputs(t, g, batch, error) && write_dropout_keys(t, g, batch, error) &&
           runtime_write(runtime, g, "target", batch->target, DTYPE_F32, error) &&
           (!batch->mask_roots ||
            runtime_write(runtime, g, "mask_roots", batch->mask_roots, DTYPE_F32, error)) &&
           runtime_write(runtime, g, "loss_weights", batch->loss_weights, DTYPE_F32, error);
}

static bool queue_update(Trainer *t, const Graph *g, StepResult *result, Error *error) {
    result->learning_rate = scheduled_learning_rate(&t->options->recipe, t->at.step + 1, t->total_steps);
    return optimizer_queue(&t->optimizer, g, t->at.updates + 1, result->learning_rate, &result->gradient_norm,
                           error);
}

// Each token's loss, on its way to the host.
typedef struct {
    float *values;
    int64_t count;
} Losses;

static Losses new_losses(const Dataset *d) {
    return (Losses){.values = NEW(float, dataset_most_step_tokens(d))};
}

static bool queue_passes(Trainer *t, Losses *losses, StepResult *result, float *predictions, Error *error) {
    *result = (StepResult){0};
    for (bool is_last = false; !is_last; t->staged = NULL) {
        if (!stage(t, result, error))
            return false;
        const MicroBatch *batch = t->staged;
        const Graph *g = pass_of(t, batch);
        is_last = batch->ends_step;
        if (!(t->updates_in_pass ? queue_update(t, g, result, error)
                                 : (is_last ? runtime_run_last : runtime_run)(t->runtime, g, error)) ||
            !runtime_queue_read(t->runtime, g, "loss", losses->values + losses->count, DTYPE_F32, error) ||
            (predictions && !read_predictions(t, g, batch, predictions, error)))
            return false;
        losses->count += bucket_tokens(t->dataset.buckets[batch->draws[0].bucket]) * batch->size;
        result->flops += runtime_flops(t->runtime, g);
    }
    return agree_on_reads(t, error);
}

// Frees the losses.
static bool finish_losses(Trainer *t, bool queued, Losses *losses, StepResult *result, Error *error) {
    bool ok = queued && runtime_finish_reads(t->runtime, error);
    // Or else the reads for a checkpoint would deliver the losses of half a step into freed memory.
    if (!queued && t->cache_read_failed)
        t->cache_read_failed = runtime_finish_reads(t->runtime, error);
    for (int64_t i = 0; ok && i < losses->count; i++)
        result->loss += losses->values[i];
    free(losses->values);
    return ok && ranks_sum(&result->loss, 1, error);
}

// An overflow that is the loss scale's doing costs no sample: the step is tried again, at the halved scale.
static bool conclude(Trainer *t, StepResult *result, Error *error) {
    bool updated = isfinite(result->gradient_norm);
    if (!updated &&
        !loss_scale_after_overflow(t->runtime, ++t->tries, isfinite(result->loss), &result->try_again, error))
        return false;
    if (result->try_again) {
        if (t->read_failed) // for the step after this one, whose rows the window may hold
            t->window_start = -1;
        t->cache_read_failed = t->read_failed = false;
        return trainer_rewind(t, error);
    }
    t->tries = 0;
    t->at.step++;
    t->at.samples += t->dataset.order.step_samples;
    t->at.updates += updated;
    return true;
}

static bool try_step(Trainer *t, StepResult *result, Error *error) {
    // While a GPU works on this step, the host gets the next one's inputs ready. If they cannot be read, this
    // step still counts, since its update is queued, and the next one fails.
    bool stages_next = runtime_device(t->runtime)->kind == DEVICE_CUDA && t->at.step + 1 < t->total_steps;
    Losses losses = new_losses(&t->dataset);
    bool queued = queue_passes(t, &losses, result, NULL, error) &&
                  (t->updates_in_pass || queue_update(t, t->optimizer.update, result, error)) &&
                  (!stages_next || stage(t, result, error) || t->cache_read_failed);
    if (finish_losses(t, queued, &losses, result, error) && conclude(t, result, error))
        return true;
    t->cache_read_failed = t->cache_read_failed && !queued; // or else the update may have run, uncounted
    return false;
}

bool step_take(Trainer *t, StepResult *result, Error *error) {
    do {
        if (!try_step(t, result, error))
            return false;
    } while (result->try_again);
    return true;
}

bool step_end_starved(Trainer *t, Error *error) {
    // The failure that is reported is the first, so the other ranks wait for one that has the cause.
    Error later;
    if (runtime_serve_shards(t->runtime, &later) && !t->read_failed)
        ranks_meet(error);
    return false;
}

bool step_accumulate(Trainer *t, StepResult *result, float *predictions, Error *error) {
    Losses losses = new_losses(&t->dataset);
    return finish_losses(t, queue_passes(t, &losses, result, predictions, error), &losses, result, error);
}

bool step_update(Trainer *t, StepResult *result, Error *error) {
    return queue_update(t, t->optimizer.update, result, error) && runtime_finish_reads(t->runtime, error) &&
           conclude(t, result, error);
}
