// The elements of a tensor whose file is open.
#include "base/memory.h"
#include "safetensors/nvfp4.h"

#include <assert.h>
#include <math.h>

enum { CHUNK_ELEMENTS = 16384 };

TensorInfo tensor_info_rows(const TensorInfo *tensor, int64_t first, int64_t count) {
    assert(tensor->has_type && !tensor->has_swapped_halves && tensor->rank > 0 && tensor->shape[0] > 0 &&
           first + count <= tensor->shape[0]);
    int64_t row_bytes = tensor->bytes / tensor->shape[0];
    TensorInfo rows = *tensor;
    rows.shape[0] = count;
    rows.count = count * (tensor->count / tensor->shape[0]);
    rows.offset += first * row_bytes;
    rows.bytes = count * row_bytes;
    rows.block_scales.first_row += first;
    return rows;
}

static bool check_readable_as(const TensorInfo *tensor, DType type, Error *error) {
    if (tensor->has_type &&
        (tensor->type == type || (dtype_is_floating(tensor->type) && dtype_is_floating(type))))
        return true;
    return fail(error, "%s: tensor %s is stored as %.40s, which is not read; use a file in %s", tensor->path,
                tensor->name, tensor->stored_type,
                dtype_is_floating(type) ? "bf16, fp16, fp32 or fp8" : dtype_name(type));
}

bool tensor_files_require(const TensorFiles *files, const char *name, int rank, const int64_t *shape,
                          const TensorInfo **tensor, Error *error) {
    const TensorInfo *found = *tensor = tensor_files_find(files, name);
    if (!found)
        return fail(error, "%s has no tensor %s; check that it belongs to this model",
                    tensor_files_label(files), name);
    if (!check_readable_as(found, DTYPE_F32, error))
        return false;
    if (found->rank != rank || (rank && memcmp(found->shape, shape, (size_t)rank * sizeof *shape) != 0))
        return fail(error, "%s: tensor %s is %s, but %s is needed; check that it belongs to this model",
                    found->path, name, format_shape(found->rank, found->shape).text,
                    format_shape(rank, shape).text);
    return true;
}

static void widen_and_scale(const TensorInfo *tensor, const void *stored, float *values, int64_t count) {
    if (tensor->fp8) {
        const float *table = fp8_values(tensor->fp8);
        for (int64_t i = 0; i < count; i++)
            values[i] = table[((const uint8_t *)stored)[i]];
    } else {
        dtype_convert(values, DTYPE_F32, stored, tensor->type, count);
    }
    for (int64_t i = 0; i < count; i++)
        values[i] *= tensor->scale;
}

bool tensor_read(const TensorInfo *tensor, int64_t first, int64_t count, void *data, DType type,
                 Error *error) {
    assert(first >= 0 && count >= 0 && first + count <= tensor->count);
    if (!check_readable_as(tensor, type, error))
        return false;
    if (tensor->block_scales.bytes)
        return nvfp4_read(tensor, first, count, data, type, error);
    int64_t width = tensor->fp8 ? 1 : dtype_bytes(tensor->type);
    bool is_plain = !tensor->fp8 && tensor->scale == 1;
    if (is_plain && type == tensor->type)
        return tensor_read_stored(tensor, first * width, count * width, data, error);
    float stored[CHUNK_ELEMENTS], values[CHUNK_ELEMENTS];
    for (int64_t done = 0; done < count; done += CHUNK_ELEMENTS) {
        int64_t part = min_i64(CHUNK_ELEMENTS, count - done);
        if (!tensor_read_stored(tensor, (first + done) * width, part * width, stored, error))
            return false;
        if (!is_plain)
            widen_and_scale(tensor, stored, values, part);
        dtype_convert((char *)data + done * dtype_bytes(type), type, is_plain ? stored : values,
                      is_plain ? tensor->type : DTYPE_F32, part);
    }
    return true;
}

bool tensor_read_number(const TensorInfo *tensor, double *number, Error *error) {
    union {
        double f64;
        float f32;
        int64_t i64;
        int32_t i32;
    } value = {0};
    bool is_floating = tensor->has_type && dtype_is_floating(tensor->type);
    bool is_one = tensor->count == 1 && tensor->bytes <= (int64_t)sizeof value;
    if (is_one && !(is_floating ? tensor_read(tensor, 0, 1, &value, DTYPE_F32, error)
                                : tensor_read_stored(tensor, 0, tensor->bytes, &value, error)))
        return false;
    const char *type = tensor->stored_type;
    *number = is_floating            ? value.f32
              : !strcmp(type, "F64") ? value.f64
              : !strcmp(type, "I64") ? (double)value.i64
              : !strcmp(type, "I32") ? (double)value.i32
                                     : NAN;
    return (is_one && isfinite(*number)) ||
           fail(error, "%s: %.200s must be one finite number; save the file again", tensor->path,
                tensor->name);
}
