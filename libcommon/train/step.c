#include "train/step.h"

#include "base/clock.h"
#include "base/memory.h"
#include "models/flux_inputs.h"
#include "train/optimizer.h"

#include <math.h>

// Windows are aligned to the position in the run, so a sample has the same row whenever the run resumed.
static bool move_window(Trainer *t, int64_t position, Error *error) {
    ModulationWindow *window = &t->window;
    int64_t start = position - position % window->samples;
    if (start == t->window_start)
        return true;
    double began = clock_seconds();
    for (int64_t i = 0; i < window->samples; i++) {
        Draw draw = dataset_draw(&t->dataset, &t->order, start + i);
        window->sigmas[i] = draw.sigma;
        if (!dataset_text(&t->dataset, &draw, NULL, DTYPE_F32, window->pooled + i * t->config.pooled_width,
                          error))
            return false;
    }
    if (!modulation_window_evaluate(window, t->runtime, t->options->recipe.guidance, error))
        return false;
    t->window_start = start;
    t->windows_evaluated++;
    t->window_seconds += clock_seconds() - began;
    return true;
}

// Comes before the other inputs, because a new window uses the scratch region.
static bool write_modulation(Trainer *t, const Graph *g, const MicroBatch *batch, Error *error) {
    int64_t width = t->window.width;
    float *rows = NEW(float, batch->size *width);
    bool ok = true;
    for (int64_t i = 0; ok && i < batch->size; i++) {
        int64_t position = batch->draws[i].position;
        ok = move_window(t, position, error);
        if (ok)
            memcpy(rows + i * width, t->window.values + (position - t->window_start) * width,
                   (size_t)width * sizeof(float));
    }
    ok = ok && runtime_write(t->runtime, g, "modulation", rows, DTYPE_F32, error);
    free(rows);
    return ok;
}

static bool add_loss(Trainer *t, const Graph *g, int64_t rows, double *loss, Error *error) {
    float *losses = NEW(float, rows);
    bool ok = runtime_read(t->runtime, g, "loss", losses, DTYPE_F32, error);
    for (int64_t i = 0; i < rows; i++)
        *loss += losses[i];
    free(losses);
    return ok;
}

static bool read_predictions(Trainer *t, const Graph *g, const MicroBatch *batch, float *predictions,
                             Error *error) {
    Bucket bucket = t->dataset.buckets[batch->draws[0].bucket];
    int64_t count = bucket_tokens(bucket) * t->config.token_width;
    float *tokens = NEW(float, batch->size *count);
    bool ok = runtime_read(t->runtime, g, "prediction", tokens, DTYPE_F32, error);
    for (int64_t i = 0; i < batch->size; i++) {
        LatentLayout layout = {t->config.latent_channels, bucket.width_px, bucket.height_px, i, batch->size};
        flux_unpack(layout, tokens, predictions + (batch->draws[i].position - t->at.samples) * count);
    }
    free(tokens);
    return ok;
}

static bool run_micro_batch(Trainer *t, const MicroBatch *batch, double *loss, float *predictions,
                            Error *error) {
    Runtime *runtime = t->runtime;
    int bucket = batch->draws[0].bucket;
    const Graph *g = trainer_pass(t, bucket, batch->size);
    return write_modulation(t, g, batch, error) &&
           runtime_write(runtime, g, "latents", batch->noisy, DTYPE_F32, error) &&
           runtime_write(runtime, g, "text", batch->text, runtime_precision(runtime), error) &&
           runtime_write(runtime, g, "angles", batch->angles, DTYPE_F32, error) &&
           runtime_write(runtime, g, "target", batch->target, DTYPE_F32, error) &&
           runtime_write(runtime, g, "loss_weights", batch->loss_weights, DTYPE_F32, error) &&
           runtime_run(runtime, g, error) &&
           add_loss(t, g, bucket_tokens(t->dataset.buckets[bucket]) * batch->size, loss, error) &&
           (!predictions || read_predictions(t, g, batch, predictions, error));
}

bool step_accumulate(Trainer *t, StepResult *result, float *predictions, Error *error) {
    *result = (StepResult){0};
    const MicroBatch *batch;
    for (int64_t done = 0; done < t->dataset.order.step_samples; done += batch->size)
        if (!loader_next(t->loader, &batch, error) ||
            !run_micro_batch(t, batch, &result->loss, predictions, error))
            return false;
    return true;
}

bool step_update(Trainer *t, StepResult *result, Error *error) {
    const Recipe *recipe = &t->options->recipe;
    result->learning_rate = scheduled_learning_rate(recipe, t->at.step + 1, t->total_steps);
    if (!optimizer_step(t->runtime, t->update, recipe, t->at.updates + 1, result->learning_rate,
                        &result->gradient_norm, error))
        return false;
    t->at.step++;
    t->at.samples += t->dataset.order.step_samples;
    t->at.updates += isfinite(result->gradient_norm) ? 1 : 0;
    return true;
}
