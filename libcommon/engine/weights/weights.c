#include "engine/weights/weights.h"

#include "base/memory.h"
#include "engine/weights/quantize.h"
#include "engine/weights/read_values.h"
#include "kernels/quantized.h"

#include <assert.h>

struct WeightStore {
    Weight *weights;
    int count;
    json_t *handles; // a hash table, from a key that identifies each weight
    Parameters *parameters;
    const char *quantized_component; // this and the next two are from weights_set_precision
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
    parameters_destroy(store->parameters);
    free(store);
}

int weights_declare(WeightStore *store, Weight weight) {
    AUTO_FREE char *key = string_format("%s/%s/%d/%s/%d", weight.component, weight.parts[0].name,
                                        weight.part_count, dtype_name(weight.type), weight.view);
    int handle = name_index(store->handles, key, store->count);
    if (handle < store->count) {
        assert(store->weights[handle].rows == weight.rows && store->weights[handle].cols == weight.cols);
        release_weight(&weight);
    } else {

        APPEND(store->weights, store->count, weight);
    }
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
        // The coarsest format counts: where the blocks are int8 or nf4, the other layers of an fp8 file stay
        // fp8.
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

int weights_declare_view(WeightStore *store, int quantized, WeightView view) {
    Weight weight = store->weights[quantized];
    assert(weight.view == VIEW_QUANTIZED);
    weight.component = string_copy(weight.component);
    for (int i = 0; i < weight.part_count; i++)
        weight.parts[i].name = string_copy(weight.parts[i].name);
    weight.view = view;
    weight.quantized = quantized;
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

// Whether the file holds the matrix in another shape: a convolution that is applied as a product, or a table
// in a batch of 1.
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
        TrainedTensor *trained = parameters_find(store->parameters, part->name);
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

bool weights_read(const WeightStore *store, int handle, int64_t first, int64_t count, void *to, DType type,
                  int threads, Error *error) {
    Weight weight = store->weights[handle];
    assert(weight.view == VIEW_VALUES || type == weight.type);
    weight.type = type;
    if (weight.view == VIEW_VALUES)
        return weight_read_values(&weight, handle, first, count, to, threads, error);
    int quantized = weight.view == VIEW_QUANTIZED ? handle : weight.quantized;
    return quantize_read(&store->weights[quantized], quantized, weight.view, first, count, to, threads,
                         error);
}

int64_t weights_host_bytes(const WeightStore *store, int threads) {
    int64_t column_scales = 0, largest_read = 0;
    for (const Weight *w = store->weights; w != store->weights + store->count; w++) {
        if (w->view != VIEW_QUANTIZED)
            continue;
        largest_read = max_i64(largest_read, quantize_host_bytes(w, threads));
        column_scales += w->format == QUANT_ROTATED ? w->inputs * (int64_t)sizeof(float) : 0;
    }
    return column_scales + largest_read;
}

Parameters *weights_parameters(const WeightStore *store) {
    return store->parameters;
}
