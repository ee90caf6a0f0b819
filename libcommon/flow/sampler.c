#include "flow/sampler.h"

#include "base/memory.h"
#include "models/tokens.h"

static int64_t latent_count(const Sampler *s) {
    return image_tokens(s->shape.width_px, s->shape.height_px) * s->window.config->token_width;
}

static int64_t position_count(const Sampler *s) {
    return s->window.config->family->position_count(s->window.config, s->shape);
}

// As in diffusers, a guidance of 1 or less turns it off.
int sampler_prompt_count(const TransformerConfig *config, const SamplerSettings *settings) {
    return config->family->uses_negative_prompt && settings->guidance > 1 ? 2 : 1;
}

Sampler sampler_create(Runtime *runtime, const TransformerConfig *config, Lora *lora,
                       SamplerSettings settings) {
    Sampler s = {settings,
                 {1, settings.text_tokens, settings.width_px, settings.height_px},
                 runtime,
                 .graph = runtime_graph(runtime, "transformer")};
    s.window = modulation_window_create(runtime, config, lora,
                                        settings.steps * sampler_prompt_count(config, &settings));
    lora_attach(lora, s.graph, 1);
    Tensor modulation = transformer_modulation_input(s.graph, config, 1);
    graph_output(s.graph, "velocity", config->family->velocity(s.graph, config, s.shape, modulation));
    return s;
}

void sampler_release(Sampler *s) {
    modulation_window_release(&s->window);
}

int64_t sampler_host_bytes(const Sampler *s) {
    return modulation_window_host_bytes(&s->window) +
           (3 * latent_count(s) + position_count(s)) * (int64_t)sizeof(float);
}

// With the modulation in this row of the window. `velocity` is shaped as the latent.
static bool predict(Sampler *s, int64_t row, const float *latent, const float *text, const void *positions,
                    float *velocity, Error *error) {
    const TransformerConfig *config = s->window.config;
    float *tokens = NEW(float, latent_count(s));
    tokens_pack(config, s->shape, 0, LATENT_TOKENS, latent, tokens);
    bool ok =
        runtime_write(s->runtime, s->graph, "latents", tokens, DTYPE_F32, error) &&
        runtime_write(s->runtime, s->graph, "text", text, DTYPE_F32, error) &&
        runtime_write(s->runtime, s->graph, "positions", positions, config->family->position_type, error) &&
        runtime_write(s->runtime, s->graph, "modulation", s->window.values + row * s->window.width, DTYPE_F32,
                      error) &&
        runtime_run(s->runtime, s->graph, error) &&
        runtime_read(s->runtime, s->graph, "velocity", tokens, DTYPE_F32, error);
    tokens_unpack(config, s->shape, 0, VELOCITY_TOKENS, tokens, velocity);
    free(tokens);
    return ok;
}

bool sampler_run(Sampler *s, const EncodedPrompt *prompts, float *latent, SamplerHook hook, void *context,
                 Error *error) {
    const SamplerSettings *settings = &s->settings;
    const TransformerConfig *config = s->window.config;
    int64_t count = latent_count(s), passes = sampler_prompt_count(config, settings);
    float *sigmas = NEW(float, settings->steps + 1), *velocities = NEW(float, passes *count);
    void *positions = NEW(float, position_count(s));
    sigma_schedule_fill(&settings->schedule, count / config->token_width, settings->steps, sigmas);
    config->family->fill_positions(config, s->shape, positions);
    for (int64_t row = 0; row < s->window.samples; row++) {
        s->window.sigmas[row] = sigmas[row / passes];
        memcpy(s->window.pooled + row * config->pooled_width, prompts[row % passes].pooled,
               (size_t)config->pooled_width * sizeof(float));
    }

    bool ok = modulation_window_evaluate(&s->window, s->runtime, settings->guidance, error);
    for (int64_t step = 0; ok && step < settings->steps; step++) {
        for (int64_t pass = 0; ok && pass < passes; pass++)
            ok = predict(s, step * passes + pass, latent, prompts[pass].text, positions,
                         velocities + pass * count, error);
        // With one pass the two are the same.
        const float *positive = velocities, *negative = velocities + (passes - 1) * count;
        for (int64_t i = 0; i < count; i++)
            latent[i] += (sigmas[step + 1] - sigmas[step]) *
                         (negative[i] + (float)settings->guidance * (positive[i] - negative[i]));
        ok = ok && hook(context, error);
    }
    free(sigmas);
    free(positions);
    free(velocities);
    return ok;
}
