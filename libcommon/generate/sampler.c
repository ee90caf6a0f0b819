#include "generate/sampler.h"

#include "base/memory.h"

int sampler_prompt_count(const SamplerSettings *settings) {
    return settings->cfg_scale > 1 ? 2 : 1;
}

bool sampler_shapes_match(const SamplerSettings *a, const SamplerSettings *b) {
    return a->width_px == b->width_px && a->height_px == b->height_px && a->steps == b->steps &&
           sampler_prompt_count(a) == sampler_prompt_count(b);
}

Sampler sampler_create(const Predictor *p, SamplerSettings settings) {
    int64_t passes = settings.steps * sampler_prompt_count(&settings);
    return (Sampler){settings, p, modulation_window_create(p->runtime, p->config, p->adapter, passes)};
}

void sampler_release(Sampler *s) {
    modulation_window_release(&s->window);
}

static int64_t latent_count(const Sampler *s) {
    return latent_elements(s->predictor->config, s->settings.width_px, s->settings.height_px);
}

int64_t sampler_host_bytes(const Sampler *s) {
    return modulation_window_host_bytes(&s->window) +
           PROMPTS_PER_PICTURE * latent_count(s) * (int64_t)sizeof(float);
}

// The window has a row for each prompt of the first step, then for each of the second, and so on.
static bool evaluate_window(Sampler *s, const char *const *prompts, const float *sigmas, Error *error) {
    int64_t passes = sampler_prompt_count(&s->settings);
    Conditioning *rows = &s->window.inputs;
    for (int64_t row = 0; row < rows->samples; row++) {
        rows->sigmas[row] = sigmas[row / passes];
        rows->steps[row] = (double)sigmas[row / passes + 1] - sigmas[row / passes];
        TextBatch vectors = text_batch_view(&rows->text, row);
        if (!text_batch_read(&vectors, s->predictor->cache, prompts[row % passes], error))
            return false;
    }
    return modulation_window_evaluate(&s->window, s->predictor->runtime, s->settings.guidance, error);
}

bool sampler_run(Sampler *s, const char *const *prompts, const References *references, float *latent,
                 PassHook hook, void *context, Error *error) {
    const SamplerSettings *settings = &s->settings;
    int64_t count = latent_count(s), passes = sampler_prompt_count(settings);
    AUTO_FREE float *sigmas = NEW(float, settings->steps + 1), *velocities = NEW(float, (passes * count));
    sigma_schedule_fill(&settings->schedule, image_tokens(settings->width_px, settings->height_px),
                        settings->steps, sigmas);
    PredictorText texts[PROMPTS_PER_PICTURE] = {0};
    bool ok = evaluate_window(s, prompts, sigmas, error);
    for (int64_t pass = 0; ok && pass < passes; pass++)
        ok = predictor_read_text(s->predictor, prompts[pass], settings->width_px, settings->height_px,
                                 references, &texts[pass], error);

    for (int64_t step = 0; ok && step < settings->steps; step++) {
        for (int64_t pass = 0; ok && pass < passes; pass++)
            ok = predictor_run(s->predictor, &texts[pass], latent,
                               s->window.values + (step * passes + pass) * s->window.width,
                               velocities + pass * count, error);
        // With one pass the two are the same.
        const float *positive = velocities, *negative = velocities + (passes - 1) * count;
        for (int64_t i = 0; i < count; i++)
            latent[i] += (sigmas[step + 1] - sigmas[step]) *
                         (negative[i] + (float)settings->cfg_scale * (positive[i] - negative[i]));
        ok = ok && hook(context, error);
    }
    for (int i = 0; i < PROMPTS_PER_PICTURE; i++)
        predictor_text_release(&texts[i]);
    return ok;
}
