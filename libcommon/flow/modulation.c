#include "flow/modulation.h"

#include "base/memory.h"
#include "models/tokens.h"

ModulationWindow modulation_window_create(Runtime *runtime, const TransformerConfig *config, Adapter *lora,
                                          int64_t samples) {
    Graph *g = runtime_graph(runtime, "transformer");
    graph_set_always_stream(g);
    if (lora)
        adapter_attach(lora, g, samples);
    graph_output(g, "modulation", transformer_modulation(g, config, samples));
    return (ModulationWindow){config,
                              g,
                              samples,
                              transformer_modulation_width(config),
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
    return w->graph
               ? w->samples * (w->width + w->config->pooled_width + SINUSOID_WIDTH) * (int64_t)sizeof(float)
               : 0;
}

bool modulation_write_inputs(Runtime *runtime, const Graph *g, const TransformerConfig *config,
                             int64_t samples, const float *sigmas, const float *pooled, double guidance,
                             Error *error) {
    float *sinusoids = NEW(float, (samples * SINUSOID_WIDTH));
    for (int64_t i = 0; i < samples; i++)
        fill_sinusoid(sigmas[i], sinusoids + i * SINUSOID_WIDTH);
    bool ok = runtime_write(runtime, g, "sigma", sinusoids, DTYPE_F32, error);
    if (ok && config->has_guidance) {
        for (int64_t i = 0; i < samples; i++)
            fill_sinusoid((float)guidance, sinusoids + i * SINUSOID_WIDTH);
        ok = runtime_write(runtime, g, "guidance", sinusoids, DTYPE_F32, error);
    }
    free(sinusoids);
    return ok && runtime_write(runtime, g, "pooled", pooled, DTYPE_F32, error);
}

bool modulation_window_evaluate(ModulationWindow *w, Runtime *runtime, double guidance, Error *error) {
    if (!w->values)
        w->values = NEW(float, w->samples * w->width);
    return modulation_write_inputs(runtime, w->graph, w->config, w->samples, w->sigmas, w->pooled, guidance,
                                   error) &&
           runtime_run(runtime, w->graph, error) &&
           runtime_read(runtime, w->graph, "modulation", w->values, DTYPE_F32, error);
}
