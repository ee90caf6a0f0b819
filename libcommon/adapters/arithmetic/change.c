// A LoKr's factors are w1 (x) w2_a w2_b = (w1 (x) w2_a) (I (x) w2_b).
#include "adapters/arithmetic/change.h"

#include "adapters/files/merge.h"
#include "base/memory.h"

bool change_needs_weights(const AdapterFile *file) {
    return file->kind == &dora_kind;
}

static int64_t kronecker_rank(const AdapterFileLayer *layer) {
    return layer->kronecker.w1_cols * layer->rank;
}

bool change_is_factored(const AdapterFileLayer *layer) {
    return layer->kind == &lora_kind ||
           (layer->kind == &lokr_kind && kronecker_rank(layer) <= CHANGE_LARGEST_CONVERTED_RANK);
}

int64_t change_rank(const AdapterFileLayer *layer) {
    int64_t full = min_i64(layer->inputs, layer->outputs);
    if (layer->kind == &lokr_kind)
        return change_is_factored(layer) ? kronecker_rank(layer) : min_i64(kronecker_rank(layer), full);
    return layer->kind == &lora_kind ? layer->rank : full;
}

bool change_read_a(const AdapterFileLayer *layer, float *a, Error *error) {
    if (layer->kind == &lora_kind)
        return adapter_file_read(layer, LORA_A, 1, a, 0, error);
    int64_t copies = layer->kronecker.w1_cols, step = layer->rank * layer->inputs + layer->inputs / copies;
    bool ok = true;
    for (int64_t copy = 0; ok && copy < copies; copy++)
        ok = adapter_file_read(layer, LOKR_W2_B, 1, a + copy * step, layer->inputs, error);
    return ok;
}

bool change_read_b(const AdapterFileLayer *layer, double scale, float *b, int64_t stride, Error *error) {
    if (layer->kind == &lora_kind)
        return adapter_file_read(layer, LORA_B, scale, b, stride, error);
    const KroneckerShape *k = &layer->kronecker;
    AUTO_DENSE Dense w1 = dense_new(k->w1_rows, k->w1_cols), w2_a = dense_new(k->w2_rows, layer->rank);
    if (!adapter_file_read(layer, LOKR_W1, 1, w1.values, 0, error) ||
        !adapter_file_read(layer, LOKR_W2, scale, w2_a.values, 0, error))
        return false;
    for (int64_t row = 0; row < layer->outputs; row++) {
        const float *left = dense_rows(w1, (k->first_row + row) / k->w2_rows, 1).values,
                    *right = dense_rows(w2_a, (k->first_row + row) % k->w2_rows, 1).values;
        for (int64_t copy = 0; copy < w1.cols; copy++)
            for (int64_t i = 0; i < w2_a.cols; i++)
                b[row * stride + copy * w2_a.cols + i] = left[copy] * right[i];
    }
    return true;
}

// The difference that a merge makes: to the weight, or to zeros where the weight does not matter.
bool change_add_dense(const AdapterFile *file, const AdapterFileLayer *layer, const TensorFiles *weights,
                      double scale, Dense sum, Error *error) {
    enum { PIECE_ROWS = 256 };
    const TensorInfo *weight =
        change_needs_weights(file) ? tensor_files_find_format(weights, "%s.weight", layer->module) : NULL;
    AUTO_FREE float *before = NEW(float, (PIECE_ROWS * sum.cols)),
                    *after = NEW(float, (PIECE_ROWS * sum.cols));
    AdapterMerge merge;
    bool ok = adapter_merge_open(&merge, file, layer, weights, 1, error);
    for (int64_t row = 0; ok && row < sum.rows; row += PIECE_ROWS) {
        int64_t rows = min_i64(PIECE_ROWS, sum.rows - row), first = row * sum.cols, count = rows * sum.cols;
        ok = !weight || tensor_read(weight, first, count, before, DTYPE_F32, error);
        memcpy(after, before, (size_t)count * sizeof *after);
        adapter_merge_rows(&merge, row, rows, after);
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            sum.values[first + i] += (float)scale * (after[i] - before[i]);
    }
    adapter_merge_close(&merge);
    return ok;
}
