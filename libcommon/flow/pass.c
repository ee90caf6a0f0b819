#include "flow/pass.h"

bool pass_shapes_share_graph(PassShape a, PassShape b) {
    return a.batch == b.batch && a.text_tokens == b.text_tokens && pass_tokens(a) == pass_tokens(b) &&
           reference_rows(a) == reference_rows(b) && a.padded_reference_rows == b.padded_reference_rows;
}

const Graph *pass_graphs_find(const PassGraphs *passes, PassShape shape) {
    for (int i = 0; i < passes->count; i++)
        if (pass_shapes_share_graph(passes->items[i].shape, shape))
            return passes->items[i].graph;
    return NULL;
}

void flow_add_noise(float sigma, const float *latent, const float *noise, int64_t count, float *noisy,
                    float *velocity) {
    for (int64_t i = 0; i < count; i++) {
        float x = latent[i], epsilon = noise[i];
        noisy[i] = (1 - sigma) * x + sigma * epsilon;
        velocity[i] = epsilon - x;
    }
}

bool pass_write_inputs(Runtime *runtime, const Graph *g, const PassInputs *in, Error *error) {
    for (const LayoutInput *input = in->layout->inputs; input->name; input++)
        if (!runtime_write(runtime, g, input->name, input->data, input->type, error))
            return false;
    return (!in->modulation || runtime_write(runtime, g, "modulation", in->modulation, DTYPE_F32, error)) &&
           runtime_write(runtime, g, "latents", in->tokens, DTYPE_F32, error) &&
           (!in->references || runtime_write(runtime, g, "references", in->references, DTYPE_F32, error)) &&
           text_batch_write(in->text, runtime, g, error);
}
