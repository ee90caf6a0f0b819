#include "engine/weights/weights.h"

#include "base/memory.h"
#include "engine/weights/quantize.h"
#include "engine/weights/read_values.h"
#include "kernels/quantized.h"

#include <assert.h>

WeightStore *weights_create(void) {
    WeightStore *store = NEW(WeightStore, 1);
    store->handles = json_object();
    store->parameters = parameters_create();
    return store;
}

void weights_destroy(WeightStore *store) {
    if (!store)
        return;
    for (int i = 0; i < store->count; i++)
        free(store->weights[i].column_scales);
    free(store->weights);
    json_decref(store->handles);
    pool_free(&store->strings);
    parameters_destroy(store->parameters);
    free(store);
}

static int find_or_add(WeightStore *store, Weight weight) {
    AUTO_FREE char *key = string_format("%s/%s/%d/%s/%d", weight.component, weight.parts[0].name,
                                        weight.part_count, dtype_name(weight.type), weight.form);
    int handle = name_index(store->handles, key, store->count);
    if (handle == store->count)
        APPEND(store->weights, store->count, weight);
    assert(store->weights[handle].rows == weight.rows && store->weights[handle].cols == weight.cols);
    return handle;
}

int weights_declare(WeightStore *store, Weight weight) {
    int known = store->count, handle = find_or_add(store, weight);
    for (int i = 0; i < weight.part_count; i++) {
        if (handle < known)
            free(weight.parts[i].name);
        else
            pool_keep(&store->strings, weight.parts[i].name);
    }
    return handle;
}

// The kind of fp8 in which the files hold all of its parts, if there is one.
static Fp8Kind file_fp8(const TensorFiles *files, const Weight *weight) {
    Fp8Kind kind = FP8_NONE;
    for (int i = 0; files && i < weight->part_count; i++) {
        const TensorInfo *found = tensor_files_find(files, weight->parts[i].name);
        kind = found && (i == 0 || found->fp8 == kind) ? found->fp8 : FP8_NONE;
    }
    return kind;
}

// Whether its shape allows QUANT_ROTATED, the format for int8 matrix multiplication.
static bool can_rotate(const Weight *weight) {
    for (int i = 0; i < weight->part_count; i++)
        if (weight->parts[i].rows % QUANT_GROUP)
            return false;
    return weight->cols % QUANT_GROUP == 0 && max_i64(weight->rows, weight->cols) <= MOST_INT8_DEPTH;
}

// The flags apply only inside the blocks. Outside them are the embedders and the last layer, which are small
// and sensitive, and the modulation, which is rarely resident. Any layer stays fp8 if the files have it so.
int weights_declare_linear(WeightStore *store, Weight weight, bool is_in_block) {
    const char *component = store->quantization.component;
    BasePrecision asked = is_in_block ? store->quantization.precision : (BasePrecision){0};
    Fp8Kind fp8_in_files = file_fp8(store->quantization.files, &weight);
    BaseStorage storage = asked.products != MATMUL_AUTO                ? base_products_storage(asked.products)
                          : asked.storage == BASE_AUTO && fp8_in_files ? BASE_FP8
                                                                       : asked.storage;
    if (storage == BASE_AUTO || !component || strcmp(weight.component, component) != 0)
        return weights_declare(store, weight);
    if (asked.products == MATMUL_INT8 && can_rotate(&weight)) {
        weight.format = QUANT_ROTATED;
        store->precision.products = MATMUL_INT8;
    } else {
        weight.format = storage == BASE_INT8       ? QUANT_INT8
                        : storage == BASE_NF4      ? QUANT_NF4
                        : fp8_in_files == FP8_E5M2 ? QUANT_E5M2
                                                   : QUANT_E4M3;
    }
    weight.in_fp8 = asked.products == MATMUL_FP8;
    if (weight.in_fp8)
        store->precision.products = MATMUL_FP8;
    if (storage > store->precision.storage)
        store->precision.storage = storage;
    weight.form = FORM_QUANTIZED;
    weight.type = DTYPE_U8;
    weight.in_features = weight.cols;
    weight.cols = quant_row_bytes(weight.format, weight.in_features);
    if (weight.in_fp8)
        weight.cols = round_up(weight.cols, FP8_ROW_ALIGNMENT);
    weight.is_slow_to_read = !fp8_in_files || storage != BASE_FP8;
    return weights_declare(store, weight);
}

int weights_declare_form(WeightStore *store, int quantized, WeightForm form) {
    Weight weight = store->weights[quantized];
    assert(weight.form == FORM_QUANTIZED);
    weight.form = form;
    weight.quantized_handle = quantized;
    weight.column_scales = NULL;
    weight.type = DTYPE_F32;
    weight.is_slow_to_read = true;
    weight.rows = form == FORM_COLUMN_SCALES ? 1 : weight.rows;
    weight.cols = form == FORM_COLUMN_SCALES ? weight.in_features : 1;
    return find_or_add(store, weight);
}

// Whether the file holds the matrix in another shape: a convolution's kernel [rows, c, ...] that is applied
// as a matrix, or an embedding table [1, rows, cols].
static bool is_reshaped(const TensorInfo *found, int64_t rows, int64_t cols) {
    return found && found->count == rows * cols &&
           ((found->rank >= 4 && found->shape[0] == rows) ||
            (found->rank == 3 && found->shape[0] == 1 && found->shape[1] == rows));
}

// A vector over an image's channels may have an axis of 1 for each of the image's others.
static bool is_broadcast(const TensorInfo *found, int64_t length) {
    return found && found->rank >= 3 && found->shape[0] == length && found->count == length;
}

static bool bind_part(WeightStore *store, const Weight *weight, WeightPart *part, const TensorFiles *files,
                      Error *error) {
    int64_t cols = weight->form == FORM_VALUES ? weight->cols : weight->in_features;
    int64_t shape[TENSOR_MAX_RANK] = {part->rows, cols, 3, 3, 3};
    int rank = weight->layout == LAYOUT_VECTOR ? 1 : 2;
    const TensorInfo *found = tensor_files_find(files, part->name);
    if (weight->layout == LAYOUT_CONV) {
        rank = found && found->rank == 5 ? 5 : 4;
        shape[1] /= CONV_TAPS;
        shape[2] = rank == 5 && found->shape[2] == 1 ? 1 : 3;
    } else if (weight->layout == LAYOUT_MATRIX ? is_reshaped(found, part->rows, cols)
                                               : is_broadcast(found, part->rows)) {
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
        if (weight->constant.element || strcmp(weight->component, component) != 0)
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
    assert(weight.form == FORM_VALUES || type == weight.type);
    weight.type = type;
    if (weight.form == FORM_VALUES)
        return weight_read_values(&weight, handle, first, count, to, threads, error);
    int quantized = weight.form == FORM_QUANTIZED ? handle : weight.quantized_handle;
    return quantize_read(&store->weights[quantized], quantized, weight.form, first, count, to, threads,
                         error);
}

int64_t weights_host_bytes(const WeightStore *store, int threads) {
    int64_t column_scales = 0, largest_read = 0;
    for (const Weight *w = store->weights; w != store->weights + store->count; w++) {
        if (w->form != FORM_QUANTIZED)
            continue;
        largest_read = max_i64(largest_read, quantize_host_bytes(w, threads));
        column_scales += w->format == QUANT_ROTATED ? w->in_features * (int64_t)sizeof(float) : 0;
    }
    return column_scales + largest_read;
}
