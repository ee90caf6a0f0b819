#include "flow/modulation.h"

#include "base/memory.h"
#include "models/flux_inputs.h"

ModulationWindow modulation_window_create(Runtime *runtime, const FluxConfig *config, Lora *lora,
                                          int64_t samples) {
    Graph *g = runtime_graph(runtime, "transformer");
    graph_set_seldom(g);
    lora_attach(lora, g);
    graph_output(g, "modulation", flux_modulation(g, config, samples));
    return (ModulationWindow){config,
                              g,
                              samples,
                              flux_modulation_width(config),
                              NEW(float, samples),
                              NEW(float, samples * config->pooled_width),
                              NULL};
}

void modulation_window_release(ModulationWindow *w) {
    free(w->sigmas);
    free(w->pooled);
    free(w->values);
    *w = (ModulationWindow){0};
}

int64_t modulation_window_host_bytes(const ModulationWindow *w) {
    return w->samples * (w->width + w->config->pooled_width + FLUX_SINUSOID_WIDTH) * (int64_t)sizeof(float);
}

bool modulation_window_evaluate(ModulationWindow *w, Runtime *runtime, double guidance, Error *error) {
    if (!w->values)
        w->values = NEW(float, w->samples * w->width);
    float *sinusoids = NEW(float, w->samples *FLUX_SINUSOID_WIDTH);
    for (int64_t i = 0; i < w->samples; i++)
        flux_sinusoid(w->sigmas[i], sinusoids + i * FLUX_SINUSOID_WIDTH);
    bool ok = runtime_write(runtime, w->graph, "sigma", sinusoids, DTYPE_F32, error);
    if (ok && w->config->has_guidance) {
        for (int64_t i = 0; i < w->samples; i++)
            flux_sinusoid((float)guidance, sinusoids + i * FLUX_SINUSOID_WIDTH);
        ok = runtime_write(runtime, w->graph, "guidance", sinusoids, DTYPE_F32, error);
    }
    free(sinusoids);
    return ok && runtime_write(runtime, w->graph, "pooled", w->pooled, DTYPE_F32, error) &&
           runtime_run(runtime, w->graph, error) &&
           runtime_read(runtime, w->graph, "modulation", w->values, DTYPE_F32, error);
}
