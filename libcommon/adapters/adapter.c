#include "adapters/adapter.h"

#include "base/memory.h"
#include "engine/graph/layers.h"

static const GemmParams times_transposed = {.transpose_b = true, .alpha = 1};

// Tensor cores want rows of 16 bytes. The padding starts at zero, where its gradient is zero too.
static int64_t padded(int64_t rank) {
    return round_up(rank, 8);
}

Adapter *adapter_create(AdapterSettings settings) {
    Adapter *adapter = NEW(Adapter, 1);
    adapter->settings = settings;
    return adapter;
}

void adapter_destroy(Adapter *adapter) {
    if (!adapter)
        return;
    for (int i = 0; i < adapter->layer_count; i++)
        free(adapter->layers[i].module);
    free(adapter->layers);
    free(adapter);
}

const AdapterLayer *adapter_find(const Adapter *adapter, const char *module) {
    for (int i = 0; i < adapter->layer_count; i++)
        if (strcmp(adapter->layers[i].module, module) == 0)
            return &adapter->layers[i];
    return NULL;
}

char *adapter_part_key(const char *module, AdapterPart part) {
    static const char *const suffixes[ADAPTER_PARTS] = {".lora_A.weight", ".lora_B.weight",
                                                        ".lora_magnitude_vector"};
    return string_format(ADAPTER_KEY_PREFIX "%s%s", module, suffixes[part]);
}

static Tensor declare(Graph *g, const AdapterLayer *layer, AdapterPart part, int64_t rows, int64_t cols) {
    char *key = adapter_part_key(layer->module, part);
    Tensor parameter =
        part == DORA_MAGNITUDE ? graph_exact_parameter(g, key, cols) : graph_parameter(g, key, rows, cols);
    free(key);
    return parameter;
}

// Gives the layer its parameters, of which A is a part of the caller's, and remembers it if it is new.
static void declare_layer(Adapter *adapter, Graph *g, AdapterLayer *layer, Tensor a) {
    layer->parts[LORA_A] = a;
    layer->parts[LORA_B] = declare(g, layer, LORA_B, layer->outputs, a.rows);
    if (adapter->settings.is_dora)
        layer->parts[DORA_MAGNITUDE] = declare(g, layer, DORA_MAGNITUDE, 1, layer->outputs);
    Tensor unpadded[] = {tensor_rows(a, 0, layer->rank), tensor_cols(layer->parts[LORA_B], 0, layer->rank),
                         layer->parts[DORA_MAGNITUDE]};
    int known = graph_parameters(g)->tensor_count;
    for (int part = 0; part < adapter_part_count(adapter); part++) {
        char *key = adapter_part_key(layer->module, (AdapterPart)part);
        layer->numbers[part] = graph_name_trained(g, unpadded[part], key, part == DORA_MAGNITUDE);
        free(key);
    }
    if (layer->numbers[LORA_A] >= known) {
        APPEND(adapter->layers, adapter->layer_count, *layer);
        adapter->layers[adapter->layer_count - 1].module = string_copy(layer->module);
    }
}

// Writes the lengths of the rows of W + scale * B A, or their reciprocals.
static void row_lengths(const Adapter *adapter, Graph *g, Tensor w, Tensor a, Tensor b, Tensor lengths,
                        Tensor reciprocals) {
    Tensor aw = graph_times_weight(g, a, w, NO_TENSOR, graph_tensor(g, DTYPE_F32, a.rows, w.rows));
    Tensor gram =
        graph_gemm(g, a, a, NO_TENSOR, times_transposed, graph_tensor(g, DTYPE_F32, a.rows, a.rows));
    graph_add_op(g, &(Op){OP_DORA_NORM,
                          {.scale = adapter->settings.scale},
                          .in = {graph_same_row_norms(g, w), b, aw, gram},
                          .out = {lengths, reciprocals}});
}

// Magnitude over length, for each output. As in PEFT, the lengths count as constants in the backward pass.
static Tensor output_scales(const Adapter *adapter, Graph *g, const AdapterLayer *layer) {
    Tensor reciprocals = graph_tensor(g, DTYPE_F32, 1, layer->outputs);
    row_lengths(adapter, g, layer->weight, layer->parts[LORA_A], layer->parts[LORA_B], NO_TENSOR,
                reciprocals);
    return graph_gated_add(g, NO_TENSOR, layer->parts[DORA_MAGNITUDE], reciprocals,
                           graph_tensor(g, DTYPE_F32, 1, layer->outputs));
}

// The segments' A matrices are stacked, so that x is read once; but each has a dropout mask of its own.
static void add_low_rank_terms(Adapter *adapter, Graph *g, AdapterLayer *layers, int count, int64_t ranks,
                               Tensor x, Tensor y, bool accumulate) {
    const AdapterSettings *settings = &adapter->settings;
    Tensor stacked = declare(g, &layers[0], LORA_A, ranks, x.cols);
    Tensor downs =
        settings->dropout > 0 ? NO_TENSOR : graph_gemm(g, x, stacked, NO_TENSOR, times_transposed, NO_TENSOR);
    int64_t first_rank = 0;
    for (AdapterLayer *layer = layers; layer < layers + count; first_rank += padded(layer++->rank)) {
        if (!layer->rank)
            continue;
        declare_layer(adapter, g, layer, tensor_rows(stacked, first_rank, padded(layer->rank)));
        Tensor a = layer->parts[LORA_A], down;
        if (downs.buffer) {
            down = tensor_cols(downs, first_rank, a.rows);
        } else {
            DropoutParams dropout = {settings->dropout, (uint32_t)layer->numbers[LORA_A]};
            down = graph_gemm(g, graph_dropout(g, x, adapter->dropout_keys, dropout), a, NO_TENSOR,
                              times_transposed, NO_TENSOR);
        }
        graph_gemm(g, down, layer->parts[LORA_B], NO_TENSOR,
                   (GemmParams){.transpose_b = true, .accumulate = accumulate, .alpha = settings->scale},
                   tensor_cols(y, layer->weight.row, layer->outputs));
    }
}

// The bias is not rescaled, so it is added last.
static void dora_linear(Adapter *adapter, Graph *g, const Linear *linear, AdapterLayer *layers,
                        int64_t ranks) {
    DType type = tensor_type(g, linear->y) == DTYPE_F32 ? graph_wide_type(g) : graph_type(g);
    Tensor z = graph_times_weight(g, linear->x, linear->weight, NO_TENSOR,
                                  graph_tensor(g, type, linear->y.rows, linear->y.cols));
    Tensor bias = graph_linear_bias(g, linear, DTYPE_F32);
    add_low_rank_terms(adapter, g, layers, linear->count, ranks, linear->x, z, true);
    for (const AdapterLayer *layer = layers; layer < layers + linear->count; layer++) {
        int64_t first = layer->weight.row, count = layer->outputs;
        graph_scale_and_shift(
            g, tensor_cols(z, first, count), layer->rank ? output_scales(adapter, g, layer) : NO_TENSOR,
            bias.buffer ? tensor_cols(bias, first, count) : NO_TENSOR, tensor_cols(linear->y, first, count));
    }
}

static void adapt_linear(void *context, Graph *g, const Linear *linear) {
    Adapter *adapter = context;
    AdapterLayer layers[WEIGHT_MAX_PARTS] = {0};
    int64_t ranks = 0;
    bool adapts_all = true;
    for (int64_t i = 0, first = 0; i < linear->count; first += linear->segments[i++].rows) {
        char *module = string_format("%s%s", graph_scope_name(g), linear->segments[i].name);
        int64_t outputs = linear->segments[i].rows;
        layers[i] = (AdapterLayer){module,     linear->x.cols,
                                   outputs,    adapter->settings.rank_of(adapter->settings.context, module),
                                   .graph = g, .weight = tensor_rows(linear->weight, first, outputs)};
        ranks += padded(layers[i].rank);
        adapts_all = adapts_all && layers[i].rank;
    }
    if (ranks && adapter->settings.is_dora) {
        dora_linear(adapter, g, linear, layers, ranks);
    } else if (adapts_all) {
        int first_op = graph_op_count(g);
        add_low_rank_terms(adapter, g, layers, linear->count, ranks, linear->x, linear->y, false);
        graph_add_plain_linear(g, linear, first_op);
    } else {
        graph_plain_linear(g, linear);
        if (ranks)
            add_low_rank_terms(adapter, g, layers, linear->count, ranks, linear->x, linear->y, true);
    }
    for (int i = 0; i < linear->count; i++)
        free(layers[i].module);
}

void adapter_attach(Adapter *adapter, Graph *g, int64_t batch) {
    graph_set_linear_hook(g, adapt_linear, adapter);
    if (adapter->settings.dropout > 0)
        adapter->dropout_keys = graph_input(g, "dropout_keys", DTYPE_I32, batch, 2);
}

void adapter_finish(Adapter *adapter, Runtime *runtime) {
    if (!adapter->settings.is_dora || !adapter->layer_count)
        return;
    Graph *g = adapter->measure = runtime_graph(runtime, "transformer");
    graph_set_always_stream(g);
    for (const AdapterLayer *layer = adapter->layers; layer < adapter->layers + adapter->layer_count;
         layer++) {
        Tensor parts[ADAPTER_PARTS];
        for (int part = 0; part < ADAPTER_PARTS; part++)
            parts[part] = graph_borrow(g, layer->graph, layer->parts[part]);
        row_lengths(adapter, g, graph_borrow(g, layer->graph, layer->weight), parts[LORA_A], parts[LORA_B],
                    parts[DORA_MAGNITUDE], NO_TENSOR);
    }
}

const TrainedTensor *adapter_tensor(const Runtime *runtime, const AdapterLayer *layer, AdapterPart part) {
    return &runtime_parameters(runtime)->tensors[layer->numbers[part]];
}

int64_t adapter_largest_part(const Adapter *adapter) {
    int64_t count = 0;
    for (int i = 0; i < adapter->layer_count; i++)
        count = max_i64(count, adapter->layers[i].rank *
                                   max_i64(adapter->layers[i].inputs, adapter->layers[i].outputs));
    return count;
}
