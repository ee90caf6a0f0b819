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

// Takes over the layer's name.
static void remember(Lora *lora, LoraLayer layer) {
    // Parameters are placed in order of first declaration, so only a new one lies past the last.
    if (!lora->layer_count ||
        layer.first_element[LORA_B] > lora->layers[lora->layer_count - 1].first_element[LORA_B])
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
        layer.first_element[LORA_A] = tensor_state_element(g, tensor_rows(a, first_rank, rank));
        layer.first_element[LORA_B] = tensor_state_element(g, b);
        remember(lora, layer);
        first_rank += rank;
    }
}

void lora_attach(Lora *lora, Graph *g) {
    graph_set_linear_hook(g, adapt_linear, lora);
}

LoraShape lora_shape(const LoraLayer *layer, LoraMatrix matrix) {
    if (matrix == LORA_A)
        return (LoraShape){{layer->rank, layer->inputs}, layer->rank * layer->inputs};
    return (LoraShape){{layer->outputs, layer->rank}, layer->outputs * layer->rank};
}

int64_t lora_element_count(const Lora *lora) {
    int64_t count = 0;
    for (int i = 0; i < lora->layer_count; i++)
        count += lora->layers[i].rank * (lora->layers[i].inputs + lora->layers[i].outputs);
    return count;
}

int64_t lora_largest_matrix(const Lora *lora) {
    int64_t count = 0;
    for (int i = 0; i < lora->layer_count; i++)
        count =
            max_i64(count, lora->layers[i].rank * max_i64(lora->layers[i].inputs, lora->layers[i].outputs));
    return count;
}

static void copy_columns(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                         LoraShape shape) {
    for (int64_t row = 0; row < shape.sizes[0]; row++)
        memcpy(to + row * to_stride, from + row * from_stride, (size_t)shape.sizes[1] * sizeof(float));
}

// A's padding is whole rows at its end, which are left alone.
static int64_t stored_stride(const LoraLayer *layer, LoraMatrix matrix) {
    return matrix == LORA_A ? layer->inputs : padded(layer->rank);
}

bool lora_write(Runtime *runtime, StateKind state, const LoraLayer *layer, LoraMatrix matrix,
                const float *values, Error *error) {
    LoraShape shape = lora_shape(layer, matrix);
    int64_t stride = stored_stride(layer, matrix), count = shape.sizes[0] * stride;
    float *stored = NEW(float, count);
    copy_columns(stored, stride, values, shape.sizes[1], shape);
    bool ok = runtime_write_state(runtime, state, layer->first_element[matrix], count, stored, error);
    free(stored);
    return ok;
}

bool lora_read(Runtime *runtime, StateKind state, const LoraLayer *layer, LoraMatrix matrix, float *values,
               Error *error) {
    LoraShape shape = lora_shape(layer, matrix);
    int64_t stride = stored_stride(layer, matrix), count = shape.sizes[0] * stride;
    float *stored = NEW(float, count);
    bool ok = runtime_read_state(runtime, state, layer->first_element[matrix], count, stored, error);
    copy_columns(values, shape.sizes[1], stored, stride, shape);
    free(stored);
    return ok;
}

void lora_initial_values(const LoraLayer *layer, LoraMatrix matrix, uint64_t seed, float *values) {
    int64_t count = lora_shape(layer, matrix).count;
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
