#include "flow/sampler.h"

#include "base/memory.h"
#include "models/flux_inputs.h"

static int64_t image_tokens(const Sampler *s) {
    return flux_image_tokens(s->settings.width_px, s->settings.height_px);
}

static int64_t latent_count(const Sampler *s) {
    return image_tokens(s) * s->window.config->token_width;
}

static int64_t angle_count(const Sampler *s) {
    return (s->settings.text_tokens + image_tokens(s)) * s->window.config->head_size;
}

Sampler sampler_create(Runtime *runtime, const FluxConfig *config, Lora *lora, SamplerSettings settings) {
    Sampler s = {settings, runtime, runtime_graph(runtime, "transformer"),
                 modulation_window_create(runtime, config, lora, settings.steps)};
    lora_attach(lora, s.graph);
    FluxShape shape = {.batch = 1, .text_tokens = settings.text_tokens, .image_tokens = image_tokens(&s)};
    graph_output(s.graph, "velocity", flux_transformer(s.graph, config, shape));
    return s;
}

void sampler_release(Sampler *s) {
    modulation_window_release(&s->window);
}

int64_t sampler_host_bytes(const Sampler *s) {
    return modulation_window_host_bytes(&s->window) +
           (2 * latent_count(s) + angle_count(s)) * (int64_t)sizeof(float);
}

static bool predict(Sampler *s, int64_t step, const float *tokens, const float *text, const float *angles,
                    float *velocity, Error *error) {
    const float *modulation = s->window.values + step * s->window.width;
    return runtime_write(s->runtime, s->graph, "latents", tokens, DTYPE_F32, error) &&
           runtime_write(s->runtime, s->graph, "text", text, DTYPE_F32, error) &&
           runtime_write(s->runtime, s->graph, "angles", angles, DTYPE_F32, error) &&
           runtime_write(s->runtime, s->graph, "modulation", modulation, DTYPE_F32, error) &&
           runtime_run(s->runtime, s->graph, error) &&
           runtime_read(s->runtime, s->graph, "velocity", velocity, DTYPE_F32, error);
}

bool sampler_run(Sampler *s, const float *text, const float *pooled, float *latent, SamplerHook hook,
                 void *context, Error *error) {
    const SamplerSettings *settings = &s->settings;
    const FluxConfig *config = s->window.config;
    int64_t count = latent_count(s);
    float *sigmas = NEW(float, settings->steps + 1), *angles = NEW(float, angle_count(s));
    float *tokens = NEW(float, count), *velocity = NEW(float, count);
    sigma_schedule_fill(&settings->schedule, image_tokens(s), settings->steps, sigmas);
    flux_angles(config, settings->text_tokens, settings->width_px, settings->height_px, angles);
    for (int64_t step = 0; step < settings->steps; step++) {
        s->window.sigmas[step] = sigmas[step];
        memcpy(s->window.pooled + step * config->pooled_width, pooled,
               (size_t)config->pooled_width * sizeof(float));
    }

    LatentLayout layout = {config->latent_channels, settings->width_px, settings->height_px, .batch = 1};
    flux_pack(layout, latent, tokens);
    bool ok = modulation_window_evaluate(&s->window, s->runtime, settings->guidance, error);
    for (int64_t step = 0; ok && step < settings->steps; step++) {
        ok = predict(s, step, tokens, text, angles, velocity, error) && hook(context, error);
        for (int64_t i = 0; i < count; i++)
            tokens[i] += (sigmas[step + 1] - sigmas[step]) * velocity[i];
    }
    flux_unpack(layout, tokens, latent);
    free(sigmas);
    free(angles);
    free(tokens);
    free(velocity);
    return ok;
}
