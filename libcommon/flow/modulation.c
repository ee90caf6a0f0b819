#include "flow/modulation.h"

#include "base/memory.h"

Conditioning conditioning_create(const TransformerConfig *config, int64_t samples) {
    return (Conditioning){config, samples, NEW(float, samples),
                          text_batch_create(config, TEXT_VECTOR, 1, DTYPE_F32, samples)};
}

void conditioning_release(Conditioning *c) {
    free(c->sigmas);
    text_batch_release(&c->text);
}

bool conditioning_write(const Conditioning *c, Runtime *runtime, const Graph *g, double guidance,
                        Error *error) {
    AUTO_FREE float *rows = NEW(float, (c->samples * SINUSOID_WIDTH));
    for (int64_t i = 0; i < c->samples; i++)
        c->config->architecture->embed_scalar(c->sigmas[i], rows + i * SINUSOID_WIDTH);
    bool ok = runtime_write(runtime, g, "sigma", rows, DTYPE_F32, error);
    if (ok && c->config->has_guidance) {
        for (int64_t i = 0; i < c->samples; i++)
            c->config->architecture->embed_scalar((float)guidance, rows + i * SINUSOID_WIDTH);
        ok = runtime_write(runtime, g, "guidance", rows, DTYPE_F32, error);
    }
    return ok && text_batch_write(&c->text, runtime, g, error);
}

ModulationWindow modulation_window_create(Runtime *runtime, const TransformerConfig *config, Adapter *adapter,
                                          int64_t samples) {
    Graph *g = runtime_graph(runtime, "transformer");
    graph_set_runs_rarely(g);
    if (adapter)
        adapter_attach(adapter, g, samples);
    Tensor modulation = transformer_modulation(g, config, samples);
    graph_output(g, "modulation", modulation);
    return (ModulationWindow){conditioning_create(config, samples), g, modulation.cols, NULL};
}

void modulation_window_release(ModulationWindow *w) {
    conditioning_release(&w->inputs);
    free(w->values);
    *w = (ModulationWindow){0};
}

int64_t modulation_window_host_bytes(const ModulationWindow *w) {
    if (!w->graph)
        return 0;
    int64_t row = w->width + text_elements(w->inputs.config, TEXT_VECTOR, 1) + SINUSOID_WIDTH;
    return w->inputs.samples * row * (int64_t)sizeof(float);
}

bool modulation_window_evaluate(ModulationWindow *w, Runtime *runtime, double guidance, Error *error) {
    if (!w->values)
        w->values = NEW(float, w->inputs.samples * w->width);
    return conditioning_write(&w->inputs, runtime, w->graph, guidance, error) &&
           runtime_run(runtime, w->graph, error) &&
           runtime_read(runtime, w->graph, "modulation", w->values, DTYPE_F32, error);
}
