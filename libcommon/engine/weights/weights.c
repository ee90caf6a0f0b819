#include "engine/weights/weights.h"

#include "base/memory.h"
#include "kernels/quantized.h"

#include <assert.h>
#include <jansson.h>

struct WeightStore {
    Weight *weights;
    int count;
    json_t *handles; // a hash table
    Parameters parameters;
    const char *quantized_component; // with the next two: see weights_set_precision
    BasePrecision precision;
    const TensorFiles *quantized_files;
};

WeightStore *weights_create(void) {
    WeightStore *store = NEW(WeightStore, 1);
    store->handles = json_object();
    store->parameters = parameters_create();
    return store;
}

static void release_weight(Weight *weight) {
    free(weight->component);
    free(weight->column_scales);
    for (int i = 0; i < weight->part_count; i++)
        free(weight->parts[i].name);
}

void weights_destroy(WeightStore *store) {
    if (!store)
        return;
    for (int i = 0; i < store->count; i++)
        release_weight(&store->weights[i]);
    free(store->weights);
    json_decref(store->handles);
    parameters_release(&store->parameters);
    free(store);
}

int weights_declare(WeightStore *store, Weight weight) {
    char *key = string_format("%s/%s/%d/%s/%d", weight.component, weight.parts[0].name, weight.part_count,
                              dtype_name(weight.type), weight.view);
    const json_t *known = json_object_get(store->handles, key);
    int handle = known ? (int)json_integer_value(known) : store->count;
    if (known) {
        assert(store->weights[handle].rows == weight.rows && store->weights[handle].cols == weight.cols);
        release_weight(&weight);
    } else {
        json_object_set_new(store->handles, key, json_integer(handle));
        APPEND(store->weights, store->count, weight);
    }
    free(key);
    return handle;
}

void weights_set_precision(WeightStore *store, const char *component, BasePrecision precision,
                           const TensorFiles *files) {
    store->quantized_component = component;
    store->precision = precision;
    store->quantized_files = files;
}

BasePrecision weights_precision(const WeightStore *store) {
    BasePrecision found = {BASE_AUTO, MATMUL_AUTO};
    for (const Weight *w = store->weights; w != store->weights + store->count; w++) {
        if (w->view != VIEW_QUANTIZED)
            continue;
        // Beside rounded blocks, the other layers of an fp8 file stay fp8.
        BaseStorage storage = w->format == QUANT_NF4    ? BASE_NF4
                              : quant_is_fp8(w->format) ? BASE_FP8
                                                        : BASE_INT8;
        found.storage = storage > found.storage ? storage : found.storage;
        found.products = w->format == QUANT_ROTATED ? MATMUL_INT8 : found.products;
    }
    return found;
}

static LayerFacts layer_facts(const WeightStore *store, const Weight *weight, bool is_in_block) {
    LayerFacts layer = {weight->cols, weight->rows, true, is_in_block, FP8_NONE};
    for (int i = 0; i < weight->part_count; i++) {
        const TensorInfo *found =
            store->quantized_files ? tensor_files_find(store->quantized_files, weight->parts[i].name) : NULL;
        layer.stored = found && (i == 0 || found->fp8 == layer.stored) ? found->fp8 : FP8_NONE;
        layer.has_whole_groups = layer.has_whole_groups && weight->parts[i].rows % QUANT_GROUP == 0;
    }
    return layer;
}

int weights_declare_linear(WeightStore *store, Weight weight, bool is_in_block) {
    LayerFacts layer = layer_facts(store, &weight, is_in_block);
    if (store->quantized_component && strcmp(weight.component, store->quantized_component) == 0 &&
        base_precision_format(store->precision, layer, &weight.format)) {
        weight.view = VIEW_QUANTIZED;
        weight.type = DTYPE_U8;
        weight.inputs = weight.cols;
        weight.cols = quant_row_bytes(weight.format, weight.inputs);
        weight.is_slow_to_read = !layer.stored || !quant_is_fp8(weight.format);
    }
    return weights_declare(store, weight);
}

int weights_declare_view(WeightStore *store, int codes, WeightView view) {
    Weight weight = store->weights[codes];
    assert(weight.view == VIEW_QUANTIZED);
    weight.component = string_copy(weight.component);
    for (int i = 0; i < weight.part_count; i++)
        weight.parts[i].name = string_copy(weight.parts[i].name);
    weight.view = view;
    weight.codes = codes;
    weight.column_scales = NULL;
    weight.type = DTYPE_F32;
    weight.is_slow_to_read = true;
    weight.rows = view == VIEW_COLUMN_SCALES ? 1 : weight.rows;
    weight.cols = view == VIEW_COLUMN_SCALES ? weight.inputs : 1;
    return weights_declare(store, weight);
}

void weights_set_trained(WeightStore *store, int handle, int64_t first_element) {
    store->weights[handle].is_trained = true;
    store->weights[handle].first_element = first_element;
}

int weights_count(const WeightStore *store) {
    return store->count;
}

const Weight *weights_get(const WeightStore *store, int handle) {
    return &store->weights[handle];
}

// Whether it is the matrix in another shape: a convolution that is applied as a product, or a table in a
// batch of 1.
static bool is_reshaped(const TensorInfo *found, int64_t rows, int64_t cols) {
    return found && found->count == rows * cols &&
           ((found->rank == 4 && found->shape[0] == rows) ||
            (found->rank == 3 && found->shape[0] == 1 && found->shape[1] == rows));
}

static bool bind_part(WeightStore *store, const Weight *weight, WeightPart *part, const TensorFiles *files,
                      Error *error) {
    int64_t cols = weight->view == VIEW_VALUES ? weight->cols : weight->inputs;
    int64_t shape[TENSOR_MAX_RANK] = {part->rows, cols, 3, 3};
    int rank = weight->layout == LAYOUT_VECTOR ? 1 : 2;
    const TensorInfo *found = tensor_files_find(files, part->name);
    if (weight->layout == LAYOUT_CONV) {
        rank = 4;
        shape[1] /= CONV_TAPS;
    } else if (weight->layout == LAYOUT_MATRIX && is_reshaped(found, part->rows, cols)) {
        rank = found->rank;
        memcpy(shape, found->shape, sizeof shape);
    }
    if (weight->is_trained) {
        TrainedTensor *trained = parameters_find(&store->parameters, part->name);
        trained->rank = rank;
        memcpy(trained->shape, shape, sizeof trained->shape);
    }
    return tensor_files_require(files, part->name, rank, shape, &part->source, error);
}

bool weights_bind(WeightStore *store, const char *component, const TensorFiles *files, Error *error) {
    for (int w = 0; w < store->count; w++) {
        Weight *weight = &store->weights[w];
        if (strcmp(weight->component, component) != 0)
            continue;
        free(weight->column_scales);
        weight->column_scales = NULL;
        for (int i = 0; i < weight->part_count; i++)
            if (!bind_part(store, weight, &weight->parts[i], files, error))
                return false;
    }
    return true;
}

Parameters *weights_parameters(WeightStore *store) {
    return &store->parameters;
}

const Parameters *weights_const_parameters(const WeightStore *store) {
    return &store->parameters;
}
