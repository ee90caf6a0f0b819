#include "adapters/arithmetic/result.h"

#include "adapters/files/write.h"
#include "base/memory.h"

bool lora_result_open(LoraResult *result, const char *path, Error *error) {
    *result = (LoraResult){0};
    return atomic_file_open(&result->spill, path, error);
}

void lora_result_close(LoraResult *result) {
    atomic_file_close(&result->spill);
    for (int i = 0; i < result->count; i++)
        free(result->layers[i].module);
    free(result->layers);
    free(result->spilled);
    free(result->a_hashes);
    *result = (LoraResult){0};
}

static double squared_rounding_error(Dense row, DType type) {
    AUTO_FREE uint16_t *stored = NEW(uint16_t, row.cols);
    AUTO_DENSE Dense difference = dense_new(1, row.cols);
    dtype_convert(stored, type, row.values, DTYPE_F32, row.cols);
    dtype_convert(difference.values, DTYPE_F32, stored, type, row.cols);
    for (int64_t i = 0; i < row.cols; i++)
        difference.values[i] -= row.values[i];
    return dense_squared_norm(difference);
}

// Rounding errors are independent of each other, so their squares add up.
static void add_rounding(LoraResult *result, const LowRank *factors) {
    for (int64_t i = 0; i < factors->a.rows; i++) {
        Dense a = dense_rows(factors->a, i, 1), b = dense_rows(factors->b_transposed, i, 1);
        double a_squares = dense_squared_norm(a), b_squares = dense_squared_norm(b);
        for (DType type = DTYPE_BF16; type <= DTYPE_F16; type++)
            result->rounding[type] +=
                squared_rounding_error(a, type) * b_squares + a_squares * squared_rounding_error(b, type);
    }
}

static int64_t bytes_of(Dense matrix) {
    return matrix.rows * matrix.cols * (int64_t)sizeof(float);
}

bool lora_result_add(LoraResult *result, const LayerStack *stack, const LowRank *factors, Error *error) {
    result->kept += factors->kept;
    result->lost += factors->lost;
    Dense a = factors->a;
    if (!a.rows)
        return true;
    add_rounding(result, factors);
    AUTO_DENSE Dense b = dense_transposed(factors->b_transposed);
    SpilledLayer spilled = {{result->spill.bytes, result->spill.bytes + bytes_of(a)}};
    Hash a_hash = hash_bytes(a.values, bytes_of(a));
    for (int part = 0; part < stack->count; part++) {
        int at = result->count++;
        result->layers = memory_grow(result->layers, at, sizeof *result->layers);
        result->spilled = memory_grow(result->spilled, at, sizeof *result->spilled);
        result->a_hashes = memory_grow(result->a_hashes, at, sizeof *result->a_hashes);
        result->layers[at] = (AdapterLayer){.module = string_copy(stack->modules[part]),
                                            .kind = &lora_kind,
                                            .inputs = a.cols,
                                            .outputs = stack->outputs[part],
                                            .rank = a.rows};
        result->spilled[at] = spilled;
        result->a_hashes[at] = a_hash;
        spilled.offsets[LORA_B] += bytes_of(dense_rows(b, 0, stack->outputs[part]));
    }
    return atomic_file_write(&result->spill, a.values, bytes_of(a), error) &&
           atomic_file_write(&result->spill, b.values, bytes_of(b), error);
}

int64_t lora_result_largest_rank(const LoraResult *result) {
    int64_t rank = 0;
    for (int i = 0; i < result->count; i++)
        rank = max_i64(rank, result->layers[i].rank);
    return rank;
}

// Values past fp16's range give no finite sum, and fail the comparison too.
bool lora_result_is_blurred_by(const LoraResult *result, DType type) {
    static const double tolerance = 0.005; // of the squared error
    return !(result->rounding[type] <= tolerance * result->lost);
}

DType lora_result_type(const LoraResult *result, DType preferred) {
    if (preferred != DTYPE_F16 && !lora_result_is_blurred_by(result, preferred))
        return preferred;
    // An exact result avoids fp16, whose writer may move a power of two from A to B, and so round A.
    return result->lost > 0 && !lora_result_is_blurred_by(result, DTYPE_F16) ? DTYPE_F16 : DTYPE_F32;
}

static bool read_spilled(const void *context, int number, AdapterPart part, float *values, Error *error) {
    const LoraResult *result = context;
    const AdapterLayer *layer = &result->layers[number];
    int64_t count = layer->rank * (part == LORA_A ? layer->inputs : layer->outputs);
    return file_read_at(result->spill.fd, result->spill.path, values, count * (int64_t)sizeof *values,
                        result->spilled[number].offsets[part], error);
}

bool lora_result_write(const LoraResult *result, const AdapterFormat *format, Error *error) {
    if (format->family)
        adapter_warn_of_layers(result->layers, result->count, format->family, format->layout);
    AdapterOutput output = {.format = format,
                            .kind = &lora_kind,
                            .layers = result->layers,
                            .count = result->count,
                            .read = read_spilled,
                            .context = result,
                            .a_hashes = result->a_hashes};
    return adapter_write_output(result->spill.path, &output, error);
}
