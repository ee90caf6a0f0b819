// DoRA: a LoRA that then rescales each output, so that its row of W + scale * B A has a
// trained L2 norm, the magnitude.
#include "adapters/lora.h"

#include <math.h>

// Writes the row norms of W + scale * B A, or their reciprocals, from A W^T and A A^T.
static void row_norms(Graph *g, float scale, Tensor w, const Tensor *parts, Tensor norms,
                      Tensor reciprocals) {
    Tensor a = parts[LORA_A];
    Tensor aw = graph_times_weight(g, a, w, NO_TENSOR, graph_tensor(g, DTYPE_F32, a.rows, w.rows));
    Tensor gram = graph_gemm(g, a, a, NO_TENSOR, (GemmParams){.transpose_b = true, .alpha = 1},
                             graph_tensor(g, DTYPE_F32, a.rows, a.rows));
    graph_add_op(g, &(Op){OP_DORA_NORM,
                          {.scale = scale},
                          .in = {graph_same_row_norms(g, w), parts[LORA_B], aw, gram},
                          .out = {norms, reciprocals}});
}

// The magnitudes start at the present norms, so that the layer changes nothing.
static void start_magnitudes(const AdapterLayer *layer, Graph *g, Tensor weight, const Tensor *parts) {
    row_norms(g, layer->scale, weight, parts, parts[DORA_MAGNITUDE], NO_TENSOR);
}

static const PartSpec magnitude = {".lora_magnitude_vector",
                                   {".lora_magnitude_vector", ".dora_scale", ".magnitude"},
                                   SIDE_ONE,
                                   SIDE_OUTPUTS,
                                   .compute = start_magnitudes};

// magnitude / norm, for each output. As in PEFT, the norms count as constants in the backward pass.
static Tensor output_scales(Graph *g, const AdapterLayer *layer) {
    Tensor reciprocals = graph_tensor(g, DTYPE_F32, 1, layer->outputs);
    row_norms(g, layer->scale, layer->weight, layer->parts, NO_TENSOR, reciprocals);
    return graph_gated_add(g, NO_TENSOR, layer->parts[DORA_MAGNITUDE], reciprocals,
                           graph_tensor(g, DTYPE_F32, 1, layer->outputs));
}

static void build(Adapter *adapter, Graph *g, const Linear *linear, AdapterLayer *layers) {
    // z = x W^T + scale * x A^T B^T. As in PEFT, an assistant's terms are scaled too, and count in no norm.
    DType type = tensor_type(g, linear->y) == DTYPE_F32 ? graph_wide_type(g) : graph_type(g);
    Tensor z = graph_tensor(g, type, linear->y.rows, linear->y.cols);
    Tensor bias = graph_linear_bias(g, linear, DTYPE_F32);
    Linear unscaled = *linear;
    unscaled.has_bias = false;
    unscaled.y = z;
    unscaled.lora = lora_declare(adapter, g, linear, layers);
    assistant_base_linear(adapter->settings.assistant, g, &unscaled);
    // y = z * magnitude / norm + b
    for (const AdapterLayer *layer = layers; layer < layers + linear->count; layer++) {
        int64_t first = layer->weight.row, count = layer->outputs;
        graph_scale_and_shift(
            g, tensor_cols(z, first, count), layer->rank ? output_scales(g, layer) : NO_TENSOR,
            bias.buffer ? tensor_cols(bias, first, count) : NO_TENSOR, tensor_cols(linear->y, first, count));
    }
}

static void merge_row(const AdapterValues *values, int64_t row, float *weight) {
    lora_merge_row(values, row, weight);
    double squares = 0;
    for (int64_t i = 0; i < values->inputs; i++)
        squares += (double)weight[i] * weight[i];
    float factor = squares > 0 ? (float)(values->parts[DORA_MAGNITUDE][row] / sqrt(squares)) : 0;
    for (int64_t i = 0; i < values->inputs; i++)
        weight[i] *= factor;
}

const AdapterKind dora_kind = {"dora",
                               "DoRA",
                               {&lora_a, &lora_b, &magnitude},
                               .part_count = 3,
                               .comfy_needs_merge = true,
                               .build = build,
                               .merge_row = merge_row};
