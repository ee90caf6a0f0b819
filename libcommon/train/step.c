#include "train/step.h"

#include "base/clock.h"
#include "base/memory.h"
#include "models/tokens.h"
#include "train/optimizer.h"
#include "train/passes.h"

#include <math.h>

static bool read_conditioning(Trainer *t, int64_t position, int64_t count, float *sigmas, float *pooled,
                              Error *error) {
    for (int64_t i = 0; i < count; i++) {
        Draw draw = dataset_draw(&t->dataset, &t->order, position + i);
        sigmas[i] = draw.sigma;
        if (!dataset_text(&t->dataset, &draw, NULL, DTYPE_F32, pooled + i * t->config.pooled_width, error))
            return false;
    }
    return true;
}

// Windows are aligned to the position in the run, so a sample has the same row whenever the run resumed.
static bool move_window(Trainer *t, int64_t position, Error *error) {
    ModulationWindow *window = &t->window;
    int64_t start = position - position % window->samples;
    if (start == t->window_start)
        return true;
    double began = clock_seconds();
    if (!read_conditioning(t, start, window->samples, window->sigmas, window->pooled, error) ||
        !modulation_window_evaluate(window, t->runtime, t->options->recipe.guidance, error))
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

static bool write_conditioning(Trainer *t, const Graph *g, const MicroBatch *batch, Error *error) {
    float *sigmas = NEW(float, batch->size), *pooled = NEW(float, batch->size * t->config.pooled_width);
    bool ok = read_conditioning(t, batch->draws[0].position, batch->size, sigmas, pooled, error) &&
              modulation_write_inputs(t->runtime, g, &t->config, batch->size, sigmas, pooled,
                                      t->options->recipe.guidance, error);
    free(sigmas);
    free(pooled);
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
    PassShape shape = dataset_shape(&t->dataset, batch->draws[0].bucket, batch->size);
    int64_t count = image_tokens(shape.width_px, shape.height_px) * t->config.token_width;
    float *tokens = NEW(float, batch->size *count);
    bool ok = runtime_read(t->runtime, g, "prediction", tokens, DTYPE_F32, error);
    for (int64_t i = 0; i < batch->size; i++)
        tokens_unpack(&t->config, shape, i, VELOCITY_TOKENS, tokens,
                      predictions + (batch->draws[i].position - t->at.samples) * count);
    free(tokens);
    return ok;
}

static bool run_micro_batch(Trainer *t, const MicroBatch *batch, double *loss, float *predictions,
                            Error *error) {
    Runtime *runtime = t->runtime;
    int bucket = batch->draws[0].bucket;
    const Graph *g = passes_find(t, bucket, batch->size);
    return (t->window.graph ? write_modulation : write_conditioning)(t, g, batch, error) &&
           write_dropout_keys(t, g, batch, error) &&
           runtime_write(runtime, g, "latents", batch->noisy, DTYPE_F32, error) &&
           runtime_write(runtime, g, "text", batch->text, runtime_precision(runtime), error) &&
           runtime_write(runtime, g, "positions", batch->positions, t->config.family->position_type, error) &&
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
    if (!optimizer_step(&t->optimizer, t->at.updates + 1, result->learning_rate, &result->gradient_norm,
                        error))
        return false;
    t->at.step++;
    t->at.samples += t->dataset.order.step_samples;
    t->at.updates += isfinite(result->gradient_norm) ? 1 : 0;
    return true;
}
