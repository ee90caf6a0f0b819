#include "flow/predictor.h"

#include "base/memory.h"
#include "models/tokens.h"

Predictor predictor_create(Runtime *runtime, const TransformerConfig *config, Adapter *lora,
                           PassShape shape) {
    Graph *g = runtime_graph(runtime, "transformer");
    adapter_attach(lora, g, 1);
    Tensor modulation = transformer_modulation_input(g, config, 1);
    graph_output(g, "velocity", config->architecture->velocity(g, config, shape, modulation));
    return (Predictor){config, shape, runtime, g};
}

int64_t predictor_latent_count(const Predictor *p) {
    return image_tokens(p->shape.width_px, p->shape.height_px) * p->config->token_width;
}

static int64_t position_count(const Predictor *p) {
    return p->config->architecture->position_count(p->config, p->shape);
}

int64_t predictor_host_bytes(const Predictor *p) {
    return (predictor_latent_count(p) + position_count(p)) * (int64_t)sizeof(float);
}

void *predictor_positions(const Predictor *p) {
    void *positions = NEW(float, position_count(p));
    p->config->architecture->fill_positions(p->config, p->shape, positions);
    return positions;
}

bool predictor_run(const Predictor *p, const PredictorInputs *in, float *velocity, Error *error) {
    float *tokens = NEW(float, predictor_latent_count(p));
    tokens_pack(p->config, p->shape, 0, LATENT_TOKENS, in->latent, tokens);
    bool ok = runtime_write(p->runtime, p->graph, "latents", tokens, DTYPE_F32, error) &&
              runtime_write(p->runtime, p->graph, "text", in->text, DTYPE_F32, error) &&
              runtime_write(p->runtime, p->graph, "positions", in->positions,
                            p->config->architecture->position_type, error) &&
              runtime_write(p->runtime, p->graph, "modulation", in->modulation, DTYPE_F32, error) &&
              runtime_run(p->runtime, p->graph, error) &&
              runtime_read(p->runtime, p->graph, "velocity", tokens, DTYPE_F32, error);
    tokens_unpack(p->config, p->shape, 0, VELOCITY_TOKENS, tokens, velocity);
    free(tokens);
    return ok;
}
