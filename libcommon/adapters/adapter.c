#include "adapters/adapter.h"

#include "base/hash.h"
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

Random adapter_layer_random(const AdapterLayer *layer, uint64_t seed, const char *suffix) {
    AUTO_FREE char *text = string_format("%s%s", layer->module, suffix);
    uint64_t position;
    Hash name = hash_string(text);
    memcpy(&position, name.bytes, sizeof position);
    return random_stream(seed, RANDOM_ADAPTER_INIT, position);
}

static char *trained_name(const Adapter *adapter, const AdapterLayer *layer, const PartSpec *part) {
    char *name = adapter_part_key(layer->kronecker.fused[0] ? layer->kronecker.fused : layer->module, part);
    if (adapter->depth)
        string_append(&name, ".%d", adapter->depth);
    return name;
}

Tensor adapter_declare_part(const Adapter *adapter, Graph *g, const AdapterLayer *layer, const PartSpec *part,
                            int64_t rank) {
    AUTO_FREE char *key = trained_name(adapter, layer, part);
    PartSize size = part_size(part, layer, rank);
    return part_is_vector(part) ? graph_master_vector(g, key, size.cols)
                                : graph_parameter(g, key, size.rows, size.cols);
}

void adapter_declare_layer(Adapter *adapter, Graph *g, AdapterLayer *layer) {
    const AdapterKind *kind = layer->kind;
    int known = graph_parameters(g)->tensor_count;
    for (int i = 0; i < kind->part_count; i++) {
        const PartSpec *part = kind->parts[i];
        if (!layer->parts[i].buffer)
            layer->parts[i] = adapter_declare_part(adapter, g, layer, part, adapter_padded_rank(layer->rank));
        PartSize size = part_size(part, layer, layer->rank);
        Tensor unpadded = tensor_cols(tensor_rows(layer->parts[i], 0, size.rows), 0, size.cols);
        AUTO_FREE char *key = trained_name(adapter, layer, part);
        layer->trained[i] = graph_name_trained(g, unpadded, key, part_is_vector(part));
    }
    if (layer->trained[0] >= known || (layer->kronecker.fused[0] && !adapter_find(adapter, layer->module))) {
        APPEND(adapter->layers, adapter->layer_count, *layer);
        adapter->layers[adapter->layer_count - 1].module = string_copy(layer->module);
    }
}

static void adapt_with(Adapter *adapter, Graph *g, const Linear *linear) {
    const AdapterSettings *settings = &adapter->settings;
    AdapterLayer layers[WEIGHT_MAX_PARTS] = {0};
    bool adapts_any = false;
    for (int64_t i = 0, first = 0; i < linear->count; first += linear->segments[i++].rows) {
        char *module = string_format("%s%s", graph_scope_name(g), linear->segments[i].name);
        int64_t outputs = linear->segments[i].rows;
        layers[i] = (AdapterLayer){module, linear->x.cols, outputs, .graph = g,
                                   .weight = tensor_rows(linear->weight, first, outputs)};
        if (settings->choose_layer)
            settings->choose_layer(settings->context, &layers[i]);
        adapts_any = adapts_any || layers[i].kind;
    }
    if (adapts_any)
        (adapter->depth ? settings->kind->add_terms : settings->kind->build)(adapter, g, linear, layers);
    else if (!adapter->depth)
        assistant_base_linear(settings->assistant, g, linear);
    for (int i = 0; i < linear->count; i++)
        free(layers[i].module);
}

static void adapt_linear(void *context, Graph *g, const Linear *linear) {
    for (Adapter *adapter = context; adapter; adapter = adapter->next)
        adapt_with(adapter, g, linear);
}

void adapter_stack(Adapter *under, Adapter *over) {
    under->next = over;
    over->depth = under->depth + 1;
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
            kind->parts[part]->compute(layer, g, graph_borrow(g, layer->graph, layer->weight), parts);
        }
    }
}

const TrainedTensor *adapter_tensor(const Runtime *runtime, const AdapterLayer *layer, AdapterPart part) {
    return &runtime_parameters(runtime)->tensors[layer->trained[part]];
}

int64_t adapter_largest_part(const Adapter *adapter) {
    int64_t count = 0;
    for (; adapter; adapter = adapter->next) {
        for (const AdapterLayer *layer = adapter->layers; layer < adapter->layers + adapter->layer_count;
             layer++) {
            for (int part = 0; part < layer->kind->part_count; part++) {
                PartSize size = part_size(layer->kind->parts[part], layer, layer->rank);
                count = max_i64(count, size.rows * size.cols);
            }
        }
    }
    return count;
}

bool adapter_has_fused_layer(const AdapterLayer *layers, int count) {
    for (int i = 0; i < count; i++)
        if (layers[i].kronecker.fused[0])
            return true;
    return false;
}
