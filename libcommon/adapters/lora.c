#include "adapters/lora.h"

#include "base/memory.h"
#include "engine/graph/layers.h"

static const GemmParams times_transposed = {.transpose_b = true, .alpha = 1};

// Tensor cores want rows of 16 bytes. The padding starts at zero, where its gradient is zero too.
static int64_t padded(int64_t rank) {
    return round_up(rank, 8);
}

Lora *lora_create(LoraSettings settings) {
    Lora *lora = NEW(Lora, 1);
    lora->settings = settings;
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

char *lora_part_key(const char *module, LoraPart part) {
    static const char *const suffixes[LORA_PARTS] = {".lora_A.weight", ".lora_B.weight",
                                                     ".lora_magnitude_vector"};
    return string_format(LORA_KEY_PREFIX "%s%s", module, suffixes[part]);
}

static Tensor declare(Graph *g, const LoraLayer *layer, LoraPart part, int64_t rows, int64_t cols) {
    char *key = lora_part_key(layer->module, part);
    Tensor parameter =
        part == LORA_MAGNITUDE ? graph_exact_parameter(g, key, cols) : graph_parameter(g, key, rows, cols);
    free(key);
    return parameter;
}

// Gives the layer its parameters, of which A is a part of the caller's, and remembers it if it is new.
static void declare_layer(Lora *lora, Graph *g, LoraLayer *layer, Tensor a) {
    layer->parts[LORA_A] = a;
    layer->parts[LORA_B] = declare(g, layer, LORA_B, layer->outputs, a.rows);
    if (lora->settings.is_dora)
        layer->parts[LORA_MAGNITUDE] = declare(g, layer, LORA_MAGNITUDE, 1, layer->outputs);
    Tensor unpadded[] = {tensor_rows(a, 0, layer->rank), tensor_cols(layer->parts[LORA_B], 0, layer->rank),
                         layer->parts[LORA_MAGNITUDE]};
    int known = graph_parameters(g)->tensor_count;
    for (int part = 0; part < lora_part_count(lora); part++) {
        char *key = lora_part_key(layer->module, (LoraPart)part);
        layer->numbers[part] = graph_name_trained(g, unpadded[part], key, part == LORA_MAGNITUDE);
        free(key);
    }
    if (layer->numbers[LORA_A] >= known) {
        APPEND(lora->layers, lora->layer_count, *layer);
        lora->layers[lora->layer_count - 1].module = string_copy(layer->module);
    }
}

// Writes the lengths of the rows of W + scale * B A, or their reciprocals.
static void row_lengths(const Lora *lora, Graph *g, Tensor w, Tensor a, Tensor b, Tensor lengths,
                        Tensor reciprocals) {
    Tensor aw = graph_times_weight(g, a, w, NO_TENSOR, graph_tensor(g, DTYPE_F32, a.rows, w.rows));
    Tensor gram =
        graph_gemm(g, a, a, NO_TENSOR, times_transposed, graph_tensor(g, DTYPE_F32, a.rows, a.rows));
    graph_add_op(g, &(Op){OP_DORA_NORM,
                          {.scale = lora->settings.scale},
                          .in = {graph_rows_as_long(g, w), b, aw, gram},
                          .out = {lengths, reciprocals}});
}

// Magnitude over length, for each output. As in PEFT, the lengths count as constants in the backward pass.
static Tensor output_scales(const Lora *lora, Graph *g, const LoraLayer *layer) {
    Tensor reciprocals = graph_tensor(g, DTYPE_F32, 1, layer->outputs);
    row_lengths(lora, g, layer->weight, layer->parts[LORA_A], layer->parts[LORA_B], NO_TENSOR, reciprocals);
    return graph_gated_add(g, NO_TENSOR, layer->parts[LORA_MAGNITUDE], reciprocals,
                           graph_tensor(g, DTYPE_F32, 1, layer->outputs));
}

// The segments' A matrices are stacked, so that x is read once; but each has a dropout mask of its own.
static void add_low_rank_terms(Lora *lora, Graph *g, LoraLayer *layers, int count, int64_t ranks, Tensor x,
                               Tensor y, bool accumulate) {
    const LoraSettings *settings = &lora->settings;
    Tensor stacked = declare(g, &layers[0], LORA_A, ranks, x.cols);
    Tensor downs =
        settings->dropout > 0 ? NO_TENSOR : graph_gemm(g, x, stacked, NO_TENSOR, times_transposed, NO_TENSOR);
    int64_t first_rank = 0;
    for (LoraLayer *layer = layers; layer < layers + count; first_rank += padded(layer++->rank)) {
        if (!layer->rank)
            continue;
        declare_layer(lora, g, layer, tensor_rows(stacked, first_rank, padded(layer->rank)));
        Tensor a = layer->parts[LORA_A], down;
        if (downs.buffer) {
            down = tensor_cols(downs, first_rank, a.rows);
        } else {
            DropoutParams dropout = {settings->dropout, (uint32_t)layer->numbers[LORA_A]};
            down = graph_gemm(g, graph_dropout(g, x, lora->dropout_keys, dropout), a, NO_TENSOR,
                              times_transposed, NO_TENSOR);
        }
        graph_gemm(g, down, layer->parts[LORA_B], NO_TENSOR,
                   (GemmParams){.transpose_b = true, .accumulate = accumulate, .alpha = settings->scale},
                   tensor_cols(y, layer->weight.row, layer->outputs));
    }
}

// The bias is not rescaled, so it is added last.
static void dora_linear(Lora *lora, Graph *g, const Linear *linear, LoraLayer *layers, int64_t ranks) {
    DType type = tensor_type(g, linear->y) == DTYPE_F32 ? graph_wide_type(g) : graph_type(g);
    Tensor z = graph_times_weight(g, linear->x, linear->weight, NO_TENSOR,
                                  graph_tensor(g, type, linear->y.rows, linear->y.cols));
    Tensor bias = graph_linear_bias(g, linear, DTYPE_F32);
    add_low_rank_terms(lora, g, layers, linear->count, ranks, linear->x, z, true);
    for (const LoraLayer *layer = layers; layer < layers + linear->count; layer++) {
        int64_t first = layer->weight.row, count = layer->outputs;
        graph_scale_and_shift(
            g, tensor_cols(z, first, count), layer->rank ? output_scales(lora, g, layer) : NO_TENSOR,
            bias.buffer ? tensor_cols(bias, first, count) : NO_TENSOR, tensor_cols(linear->y, first, count));
    }
}

static void adapt_linear(void *adapter, Graph *g, const Linear *linear) {
    Lora *lora = adapter;
    LoraLayer layers[WEIGHT_MAX_PARTS] = {0};
    int64_t ranks = 0;
    bool adapts_all = true;
    for (int64_t i = 0, first = 0; i < linear->count; first += linear->segments[i++].rows) {
        char *module = string_format("%s%s", graph_scope_name(g), linear->segments[i].name);
        int64_t outputs = linear->segments[i].rows;
        layers[i] = (LoraLayer){module,     linear->x.cols,
                                outputs,    lora->settings.rank_of(lora->settings.context, module),
                                .graph = g, .weight = tensor_rows(linear->weight, first, outputs)};
        ranks += padded(layers[i].rank);
        adapts_all = adapts_all && layers[i].rank;
    }
    if (ranks && lora->settings.is_dora) {
        dora_linear(lora, g, linear, layers, ranks);
    } else if (adapts_all) {
        int first_op = graph_op_count(g);
        add_low_rank_terms(lora, g, layers, linear->count, ranks, linear->x, linear->y, false);
        graph_add_plain_linear(g, linear, first_op);
    } else {
        graph_plain_linear(g, linear);
        if (ranks)
            add_low_rank_terms(lora, g, layers, linear->count, ranks, linear->x, linear->y, true);
    }
    for (int i = 0; i < linear->count; i++)
        free(layers[i].module);
}

void lora_attach(Lora *lora, Graph *g, int64_t batch) {
    graph_set_linear_hook(g, adapt_linear, lora);
    if (lora->settings.dropout > 0)
        lora->dropout_keys = graph_input(g, "dropout_keys", DTYPE_I32, batch, 2);
}

void lora_finish(Lora *lora, Runtime *runtime) {
    if (!lora->settings.is_dora || !lora->layer_count)
        return;
    Graph *g = lora->measure = runtime_graph(runtime, "transformer");
    graph_set_always_stream(g);
    for (const LoraLayer *layer = lora->layers; layer < lora->layers + lora->layer_count; layer++) {
        Tensor parts[LORA_PARTS];
        for (int part = 0; part < LORA_PARTS; part++)
            parts[part] = graph_borrow(g, layer->graph, layer->parts[part]);
        row_lengths(lora, g, graph_borrow(g, layer->graph, layer->weight), parts[LORA_A], parts[LORA_B],
                    parts[LORA_MAGNITUDE], NO_TENSOR);
    }
}

const TrainedTensor *lora_tensor(const Runtime *runtime, const LoraLayer *layer, LoraPart part) {
    return &runtime_parameters(runtime)->tensors[layer->numbers[part]];
}

int64_t lora_largest_part(const Lora *lora) {
    int64_t count = 0;
    for (int i = 0; i < lora->layer_count; i++)
        count =
            max_i64(count, lora->layers[i].rank * max_i64(lora->layers[i].inputs, lora->layers[i].outputs));
    return count;
}
