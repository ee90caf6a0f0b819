#include "adapters/files/merge.h"

#include "adapters/lora.h"
#include "base/memory.h"

#include <math.h>

enum { PIECE_ROWS = 64 };

static bool read_parts(AdapterMerge *merge, const AdapterFileLayer *layer, double strength, Error *error) {
    *merge = (AdapterMerge){layer, strength, {layer->inputs, layer->rank, .kronecker = layer->kronecker}};
    bool ok = true;
    for (int part = 0; ok && part < layer->kind->part_count; part++) {
        // A convolution's magnitudes are later spread over its inputs.
        PartSize size = adapter_file_part_size(layer, part);
        merge->values.parts[part] = NEW(float, max_i64(size.rows * size.cols, layer->inputs));
        ok = adapter_file_read(layer, part, layer->scales_inputs ? 1 : strength, merge->values.parts[part], 0,
                               error);
    }
    return ok;
}

void adapter_merge_close(AdapterMerge *merge) {
    for (int part = 0; part < ADAPTER_PARTS; part++)
        free(merge->values.parts[part]);
    *merge = (AdapterMerge){0};
}

// A convolution has one magnitude for each input channel, which is this many columns.
static int64_t columns_per_magnitude(const AdapterFileLayer *layer) {
    return layer->inputs / layer->parts[DORA_MAGNITUDE].count;
}

// Adds up the squares in each column of W + B A.
static bool add_column_squares(const AdapterFileLayer *layer, const TensorFiles *weights, double *squares,
                               Error *error) {
    const TensorInfo *weight = tensor_files_find_format(weights, "%s.weight", layer->module);
    int64_t cols = layer->inputs, group = columns_per_magnitude(layer);
    AUTO_FREE float *piece = NEW(float, (PIECE_ROWS * cols));
    AdapterMerge merge;
    bool ok = read_parts(&merge, layer, 1, error);
    for (int64_t first = 0; ok && first < layer->outputs; first += PIECE_ROWS) {
        int64_t count = min_i64(PIECE_ROWS, layer->outputs - first);
        ok = tensor_read(weight, first * cols, count * cols, piece, DTYPE_F32, error);
#pragma omp parallel for schedule(static)
        for (int64_t row = 0; row < count; row++)
            lora_merge_row(&merge.values, first + row, piece + row * cols);
        for (const float *row = piece; row < piece + count * cols; row += cols)
            for (int64_t col = 0; col < cols; col++)
                squares[col / group] += (double)row[col] * row[col];
    }
    adapter_merge_close(&merge);
    return ok;
}

// The parts of a fused layer share one tensor of magnitudes, and its columns run through them all.
static bool divide_by_column_norms(AdapterMerge *merge, const AdapterFile *file, const TensorFiles *weights,
                                   Error *error) {
    const AdapterFileLayer *layer = merge->layer;
    AUTO_FREE double *squares = NEW(double, layer->inputs);
    bool ok = true;
    for (const AdapterFileLayer *part = file->layers; ok && part < file->layers + file->layer_count; part++)
        if (part->scales_inputs &&
            !strcmp(part->parts[DORA_MAGNITUDE].name, layer->parts[DORA_MAGNITUDE].name))
            ok = add_column_squares(part, weights, squares, error);
    float *factors = merge->values.parts[DORA_MAGNITUDE];
    for (int64_t col = layer->inputs - 1, group = columns_per_magnitude(layer); col >= 0; col--)
        factors[col] =
            squares[col / group] > 0 ? (float)(factors[col / group] / sqrt(squares[col / group])) : 0;
    return ok;
}

bool adapter_merge_open(AdapterMerge *merge, const AdapterFile *file, const AdapterFileLayer *layer,
                        const TensorFiles *weights, double strength, Error *error) {
    return read_parts(merge, layer, strength, error) &&
           (!layer->scales_inputs || divide_by_column_norms(merge, file, weights, error));
}

void adapter_merge_rows(const AdapterMerge *merge, int64_t first, int64_t count, float *weight) {
    const AdapterFileLayer *layer = merge->layer;
    const float *factors = merge->values.parts[DORA_MAGNITUDE];
#pragma omp parallel for schedule(static)
    for (int64_t row = 0; row < count; row++) {
        float *values = weight + row * layer->inputs;
        if (!layer->scales_inputs) {
            layer->kind->merge_row(&merge->values, first + row, values);
            continue;
        }
        AUTO_FREE float *change = NEW(float, layer->inputs);
        lora_merge_row(&merge->values, first + row, change);
        for (int64_t col = 0; col < layer->inputs; col++)
            values[col] +=
                (float)merge->strength * ((values[col] + change[col]) * factors[col] - values[col]);
    }
}
