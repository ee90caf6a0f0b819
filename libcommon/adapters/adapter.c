#include "adapters/adapter.h"

#include "base/memory.h"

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

char *adapter_part_key(const char *module, const PartSpec *part) {
    return string_format(ADAPTER_KEY_PREFIX "%s%s", module, part->key);
}

int64_t adapter_padded_rank(int64_t rank) {
    return round_up(rank, 8);
}

Tensor adapter_declare_part(Graph *g, const AdapterLayer *layer, const PartSpec *part, int64_t rank) {
    AUTO_FREE char *key = adapter_part_key(layer->module, part);
    PartSize size = part_size(part, layer, rank);
    return part_is_vector(part) ? graph_master_vector(g, key, size.cols)
                                : graph_parameter(g, key, size.rows, size.cols);
}

void adapter_declare_layer(Adapter *adapter, Graph *g, AdapterLayer *layer) {
    const AdapterKind *kind = adapter->settings.kind;
    int known = graph_parameters(g)->tensor_count;
    for (int i = 0; i < kind->part_count; i++) {
        const PartSpec *part = kind->parts[i];
        if (!layer->parts[i].buffer)
            layer->parts[i] = adapter_declare_part(g, layer, part, adapter_padded_rank(layer->rank));
        PartSize size = part_size(part, layer, layer->rank);
        Tensor unpadded = tensor_cols(tensor_rows(layer->parts[i], 0, size.rows), 0, size.cols);
        AUTO_FREE char *key = adapter_part_key(layer->module, part);
        layer->trained[i] = graph_name_trained(g, unpadded, key, part_is_vector(part));
    }
    if (layer->trained[0] >= known) {
        APPEND(adapter->layers, adapter->layer_count, *layer);
        adapter->layers[adapter->layer_count - 1].module = string_copy(layer->module);
    }
}

static void adapt_linear(void *context, Graph *g, const Linear *linear) {
    Adapter *adapter = context;
    const AdapterSettings *settings = &adapter->settings;
    AdapterLayer layers[WEIGHT_MAX_PARTS] = {0};
    bool adapts_any = false;
    for (int64_t i = 0, first = 0; i < linear->count; first += linear->segments[i++].rows) {
        char *module = string_format("%s%s", graph_scope_name(g), linear->segments[i].name);
        int64_t outputs = linear->segments[i].rows,
                rank = settings->rank_of ? settings->rank_of(settings->context, module) : 0;
        layers[i] =
            (AdapterLayer){module, linear->x.cols, outputs,
                           rank,   .graph = g,     .weight = tensor_rows(linear->weight, first, outputs)};
        adapts_any = adapts_any || rank;
    }
    if (adapts_any)
        settings->kind->build(adapter, g, linear, layers);
    else
        assistant_base_linear(settings->assistant, g, linear);
    for (int i = 0; i < linear->count; i++)
        free(layers[i].module);
}

void adapter_attach(Adapter *adapter, Graph *g, int64_t batch) {
    graph_set_linear_hook(g, adapt_linear, adapter);
    if (adapter->settings.dropout > 0)
        adapter->dropout_keys = graph_input(g, "dropout_keys", DTYPE_I32, batch, 2);
}

void adapter_finish(Adapter *adapter, Runtime *runtime) {
    const AdapterKind *kind = adapter->settings.kind;
    for (int part = 0; adapter->layer_count && part < kind->part_count; part++) {
        if (!kind->parts[part]->compute)
            continue;
        Graph *g = adapter->start_graphs[part] = runtime_graph(runtime, "transformer");
        graph_set_runs_rarely(g);
        for (const AdapterLayer *layer = adapter->layers; layer < adapter->layers + adapter->layer_count;
             layer++) {
            Tensor parts[ADAPTER_PARTS];
            for (int i = 0; i < kind->part_count; i++)
                parts[i] = graph_borrow(g, layer->graph, layer->parts[i]);
            kind->parts[part]->compute(adapter, g, graph_borrow(g, layer->graph, layer->weight), parts);
        }
    }
}

const TrainedTensor *adapter_tensor(const Runtime *runtime, const AdapterLayer *layer, AdapterPart part) {
    return &runtime_parameters(runtime)->tensors[layer->trained[part]];
}

int64_t adapter_largest_part(const Adapter *adapter) {
    int64_t count = 0;
    for (const AdapterLayer *layer = adapter->layers; layer < adapter->layers + adapter->layer_count; layer++)
        count = max_i64(count, layer->rank * max_i64(layer->inputs, layer->outputs));
    return count;
}
