#include "adapters/lora.h"

#include "base/hash.h"
#include "base/random.h"

#include <math.h>

static void draw_a(const AdapterLayer *layer, uint64_t seed, AdapterInit init, float *values) {
    uint64_t position;
    Hash name = hash_string(layer->module);
    memcpy(&position, name.bytes, sizeof position);
    Random random = random_stream(seed, RANDOM_ADAPTER_INIT, position);
    int64_t count = layer->rank * layer->inputs;
    if (init == ADAPTER_INIT_GAUSSIAN) {
        random_fill_normal(&random, values, count);
        for (int64_t i = 0; i < count; i++)
            values[i] /= (float)layer->rank;
    } else {
        float bound = 1 / sqrtf((float)layer->inputs);
        random_fill_uniform(&random, values, count, -bound, bound);
    }
}

const PartSpec lora_a = {".lora_A.weight",
                         {".lora_A", ".lora_down", ".lora.down", ".down"},
                         SIDE_RANK,
                         SIDE_INPUTS,
                         .draw = draw_a};
const PartSpec lora_b = {
    ".lora_B.weight", {".lora_B", ".lora_up", ".lora.up", ".up"}, SIDE_OUTPUTS, .cols = SIDE_RANK};

// The layers' A matrices are stacked into one GEMM, so that x is read once. With dropout they cannot be,
// since each layer has its own mask.
void lora_add_terms(Adapter *adapter, Graph *g, const Linear *linear, AdapterLayer *layers, Tensor y,
                    bool accumulate) {
    const AdapterSettings *settings = &adapter->settings;
    const GemmParams transposed = {.transpose_b = true, .alpha = 1};
    int64_t total_rank = 0, first_rank = 0;
    for (int i = 0; i < linear->count; i++)
        total_rank += adapter_padded_rank(layers[i].rank);
    Tensor x = linear->x, stacked = adapter_declare_part(g, &layers[0], &lora_a, total_rank);
    Tensor downs =
        settings->dropout > 0 ? NO_TENSOR : graph_gemm(g, x, stacked, NO_TENSOR, transposed, NO_TENSOR);
    for (AdapterLayer *layer = layers; layer < layers + linear->count; layer++) {
        if (!layer->rank)
            continue;
        Tensor a = tensor_rows(stacked, first_rank, adapter_padded_rank(layer->rank)), down;
        layer->parts[LORA_A] = a;
        adapter_declare_layer(adapter, g, layer);
        // down = x A^T
        if (downs.buffer) {
            down = tensor_cols(downs, first_rank, a.rows);
        } else {
            DropoutParams dropout = {settings->dropout, (uint32_t)layer->trained[LORA_A]};
            down = graph_gemm(g, graph_dropout(g, x, adapter->dropout_keys, dropout), a, NO_TENSOR,
                              transposed, NO_TENSOR);
        }
        // y += scale * down B^T
        graph_gemm(g, down, layer->parts[LORA_B], NO_TENSOR,
                   (GemmParams){.transpose_b = true, .accumulate = accumulate, .alpha = settings->scale},
                   tensor_cols(y, layer->weight.row, layer->outputs));
        first_rank += a.rows;
    }
}

// Where the LoRA covers all of y, run its product first and accumulate the base product onto it: re-reading y
// is free in a large GEMM, but doubles a thin one's time.
static void build(Adapter *adapter, Graph *g, const Linear *linear, AdapterLayer *layers) {
    bool adapts_all = true;
    for (int i = 0; i < linear->count; i++)
        adapts_all = adapts_all && layers[i].rank;
    if (adapts_all) {
        int first_op = graph_op_count(g);
        lora_add_terms(adapter, g, linear, layers, linear->y, false);
        assistant_add_terms(adapter->settings.assistant, g, linear, linear->y, true);
        graph_accumulate_base_linear(g, linear, first_op);
    } else {
        assistant_base_linear(adapter->settings.assistant, g, linear);
        lora_add_terms(adapter, g, linear, layers, linear->y, true);
    }
}

// A tile of columns stays in registers while the rank is summed.
void lora_merge_row(const AdapterValues *values, int64_t row, float *restrict weight) {
    enum { TILE = 32 };
    int64_t rank = values->rank, cols = values->inputs, col = 0;
    const float *a = values->parts[LORA_A], *b = values->parts[LORA_B] + row * rank;
    for (; col + TILE <= cols; col += TILE) {
        float sums[TILE] = {0};
        for (int64_t k = 0; k < rank; k++)
#pragma GCC unroll 32
            for (int i = 0; i < TILE; i++)
                sums[i] += b[k] * a[k * cols + col + i];
        for (int i = 0; i < TILE; i++)
            weight[col + i] += sums[i];
    }
    for (; col < cols; col++)
        for (int64_t k = 0; k < rank; k++)
            weight[col] += b[k] * a[k * cols + col];
}

const AdapterKind lora_kind = {"lora",          "LoRA",         {&lora_a, &lora_b},
                               .part_count = 2, .build = build, .merge_row = lora_merge_row};
