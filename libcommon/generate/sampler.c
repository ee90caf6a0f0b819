#include "generate/sampler.h"

#include "base/memory.h"

int sampler_prompt_count(const SamplerSettings *settings) {
    return settings->cfg_scale > 1 ? 2 : 1;
}

bool sampler_shapes_match(const SamplerSettings *a, const SamplerSettings *b) {
    return a->width_px == b->width_px && a->height_px == b->height_px && a->text_tokens == b->text_tokens &&
           a->steps == b->steps && sampler_prompt_count(a) == sampler_prompt_count(b);
}

Sampler sampler_create(Runtime *runtime, const TransformerConfig *config, Adapter *adapter,
                       SamplerSettings settings) {
    PassShape shape = {1, settings.text_tokens, settings.width_px, settings.height_px};
    Sampler s = {settings, .window = modulation_window_create(
                               runtime, config, adapter, settings.steps * sampler_prompt_count(&settings))};
    s.predictor = predictor_create(runtime, config, adapter, shape);
    return s;
}

void sampler_release(Sampler *s) {
    modulation_window_release(&s->window);
}

int64_t sampler_host_bytes(const Sampler *s) {
    return modulation_window_host_bytes(&s->window) + predictor_host_bytes(&s->predictor) +
           2 * predictor_latent_count(&s->predictor) * (int64_t)sizeof(float);
}

bool sampler_run(Sampler *s, const EncodedPrompt *prompts, float *latent, PassHook hook, void *context,
                 Error *error) {
    const SamplerSettings *settings = &s->settings;
    const TransformerConfig *config = s->predictor.config;
    int64_t count = predictor_latent_count(&s->predictor), passes = sampler_prompt_count(settings);
    AUTO_FREE float *sigmas = NEW(float, settings->steps + 1), *velocities = NEW(float, (passes * count));
    TokenLayout layout = token_layout_create(config, s->predictor.shape);
    token_layout_fill(&layout, config, s->predictor.shape, NULL);
    sigma_schedule_fill(&settings->schedule, count / config->token_width, settings->steps, sigmas);
    Conditioning *rows = &s->window.inputs;
    for (int64_t row = 0; row < rows->samples; row++) {
        rows->sigmas[row] = sigmas[row / passes];
        text_batch_set(&rows->text, rows->samples, row, &prompts[row % passes].vectors);
    }

    bool ok = modulation_window_evaluate(&s->window, s->predictor.runtime, settings->guidance, error);
    for (int64_t step = 0; ok && step < settings->steps; step++) {
        for (int64_t pass = 0; ok && pass < passes; pass++) {
            PredictorInputs inputs = {latent, &prompts[pass].sequences,
                                      s->window.values + (step * passes + pass) * s->window.width, &layout};
            ok = predictor_run(&s->predictor, &inputs, velocities + pass * count, error);
        }
        // With one pass the two are the same.
        const float *positive = velocities, *negative = velocities + (passes - 1) * count;
        for (int64_t i = 0; i < count; i++)
            latent[i] += (sigmas[step + 1] - sigmas[step]) *
                         (negative[i] + (float)settings->cfg_scale * (positive[i] - negative[i]));
        ok = ok && hook(context, error);
    }
    token_layout_release(&layout);
    return ok;
}
