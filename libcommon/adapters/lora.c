#include "adapters/lora.h"

#include "base/hash.h"
#include "base/memory.h"
#include "base/random.h"
#include "engine/layers.h"

#include <math.h>

// Tensor cores want rows of 16 bytes. The padding starts at zero, where its gradient is zero too.
static int64_t padded(int64_t rank) {
    return round_up(rank, 8);
}

int64_t lora_rank_in_blocks(const void *context, const char *module) {
    bool in_block = strstr(module, "transformer_blocks.") != NULL,
         modulates = strstr(module, ".norm") != NULL;
    return in_block && !modulates ? *(const int64_t *)context : 0;
}

Lora *lora_create(float scale, LoraRankRule rank_of, const void *context) {
    Lora *lora = NEW(Lora, 1);
    *lora = (Lora){.scale = scale, .rank_of = rank_of, .context = context};
    return lora;
}

void lora_destroy(Lora *lora) {
    if (!lora)
        return;
    for (int i = 0; i < lora->layer_count; i++)
        free(lora->layers[i].module);
    free(lora->layers);
    free(lora);
}

const LoraLayer *lora_find(const Lora *lora, const char *module) {
    for (int i = 0; i < lora->layer_count; i++)
        if (strcmp(lora->layers[i].module, module) == 0)
            return &lora->layers[i];
    return NULL;
}

static Tensor declare(Graph *g, const char *module, LoraMatrix matrix, int64_t rows, int64_t cols) {
    char *name = string_format("%s/%d", module, matrix);
    Tensor parameter = graph_parameter(g, name, rows, cols);
    free(name);
    return parameter;
}

static int name(Graph *g, Tensor slice, const char *module, LoraMatrix matrix) {
    char *text = string_format("transformer.%s.lora_%c.weight", module, matrix == LORA_A ? 'A' : 'B');
    int number = graph_name_trained(g, slice, text, false);
    free(text);
    return number;
}

// Takes over the layer's name.
static void remember(Lora *lora, LoraLayer layer) {
    // Tensors are numbered in order of first declaration, so only a new one comes after the last.
    if (!lora->layer_count || layer.tensors[LORA_B] > lora->layers[lora->layer_count - 1].tensors[LORA_B])
        APPEND(lora->layers, lora->layer_count, layer);
    else
        free(layer.module);
}

// The segments' A matrices are stacked, so that x is read once.
static void adapt_linear(void *adapter, Graph *g, const Segment *segments, int count, Tensor x, Tensor y) {
    Lora *lora = adapter;
    LoraLayer layers[WEIGHT_MAX_PARTS] = {0};
    int64_t ranks = 0;
    for (int i = 0; i < count; i++) {
        char *module = string_format("%s%s", graph_scope_name(g), segments[i].name);
        layers[i] =
            (LoraLayer){module, x.cols, segments[i].rows, .rank = lora->rank_of(lora->context, module)};
        ranks += padded(layers[i].rank);
    }
    Tensor a = NO_TENSOR, down = NO_TENSOR;
    if (ranks) {
        a = declare(g, layers[0].module, LORA_A, ranks, x.cols);
        down = graph_gemm(g, x, a, NO_TENSOR, (GemmParams){.transpose_b = true, .alpha = 1}, NO_TENSOR);
    }
    int64_t first_rank = 0, first_output = 0;
    for (int i = 0; i < count; first_output += segments[i++].rows) {
        LoraLayer layer = layers[i];
        int64_t rank = padded(layer.rank);
        if (!rank) {
            free(layer.module);
            continue;
        }
        Tensor b = declare(g, layer.module, LORA_B, layer.outputs, rank);
        graph_gemm(g, tensor_cols(down, first_rank, rank), b, NO_TENSOR,
                   (GemmParams){.transpose_b = true, .accumulate = true, .alpha = lora->scale},
                   tensor_cols(y, first_output, layer.outputs));
        layer.tensors[LORA_A] = name(g, tensor_rows(a, first_rank, layer.rank), layer.module, LORA_A);
        layer.tensors[LORA_B] = name(g, tensor_cols(b, 0, layer.rank), layer.module, LORA_B);
        remember(lora, layer);
        first_rank += rank;
    }
}

void lora_attach(Lora *lora, Graph *g) {
    graph_set_linear_hook(g, adapt_linear, lora);
}

const TrainedTensor *lora_tensor(const Runtime *runtime, const LoraLayer *layer, LoraMatrix matrix) {
    return &runtime_parameters(runtime)->tensors[layer->tensors[matrix]];
}

int64_t lora_largest_matrix(const Lora *lora) {
    int64_t count = 0;
    for (int i = 0; i < lora->layer_count; i++)
        count =
            max_i64(count, lora->layers[i].rank * max_i64(lora->layers[i].inputs, lora->layers[i].outputs));
    return count;
}

void lora_initial_values(const LoraLayer *layer, LoraMatrix matrix, uint64_t seed, float *values) {
    int64_t count = layer->rank * (matrix == LORA_A ? layer->inputs : layer->outputs);
    if (matrix == LORA_B) {
        memset(values, 0, (size_t)count * sizeof(float));
        return;
    }
    uint64_t position;
    Hash name = hash_bytes(layer->module, (int64_t)strlen(layer->module));
    memcpy(&position, name.bytes, sizeof position);
    Random random = random_stream(seed, RANDOM_ADAPTER_INIT, position);
    float bound = 1 / sqrtf((float)layer->inputs);
    random_fill_uniform(&random, values, count, -bound, bound);
}
