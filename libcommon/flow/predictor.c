#include "flow/predictor.h"

#include "base/memory.h"
#include "models/tokens.h"

Predictor predictor_create(Runtime *runtime, const TransformerConfig *config, Adapter *adapter,
                           PassShape shape) {
    Graph *g = runtime_graph(runtime, "transformer");
    adapter_attach(adapter, g, 1);

    graph_output(g, "velocity", transformer_velocity(g, config, shape, MODULATION_IS_INPUT));
    return (Predictor){config, shape, runtime, g};
}

int64_t predictor_latent_count(const Predictor *p) {
    return image_tokens(p->shape.width_px, p->shape.height_px) * p->config->token_width;
}

int64_t predictor_host_bytes(const Predictor *p) {
    return predictor_latent_count(p) * (int64_t)sizeof(float) + token_layout_bytes(p->config, p->shape);
}

bool predictor_run(const Predictor *p, const PredictorInputs *in, float *velocity, Error *error) {
    AUTO_FREE float *tokens = NEW(float, predictor_latent_count(p));
    tokens_pack(p->config, p->shape, 0, LATENT_TOKENS, in->latent, tokens);
    PassInputs inputs = {tokens, in->text, in->layout, in->modulation};
    bool ok = pass_write_inputs(p->runtime, p->graph, &inputs, error) &&
              runtime_run(p->runtime, p->graph, error) &&
              runtime_read(p->runtime, p->graph, "velocity", tokens, DTYPE_F32, error);
    tokens_unpack(p->config, p->shape, 0, VELOCITY_TOKENS, tokens, velocity);
    return ok;
}
