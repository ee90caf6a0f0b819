// The values of a quantized matrix.
#include "kernels/cuda/pack.cuh"

extern "C" {
#include "kernels/cuda/quantized.h"
}

// Both fp8 types are fp16 with fewer bits, so no card needs fp8 instructions.
DEVICE float code_value(QuantFormat format, uint32_t code) {
    static const float levels[] = NF4_LEVELS;
    if (format == QUANT_NF4)
        return levels[code & 15];
    if (format == QUANT_INT8)
        return (float)(int8_t)code;
    if (format == QUANT_E5M2)
        return widen(DTYPE_F16, code << 8);
    return (code & 127) == 127 ? NAN : 256 * widen(DTYPE_F16, (code + (code & 128)) << 7);
}

// A thread takes a pack of each of this many rows, and starts all their loads before it uses any.
enum { THREAD_ROWS = 4 };

template <QuantFormat FORMAT> static __global__ void dequantize_kernel(Matrix values, QuantizedPart part) {
    int64_t row, col;
    if (!find_pack((values.rows + THREAD_ROWS - 1) / THREAD_ROWS, values.cols, &row, &col))
        return;
    row *= THREAD_ROWS;
    const int half = QUANT_GROUP / 2;
    const bool is_nf4 = FORMAT == QUANT_NF4;
    uint64_t at = (uint64_t)(part.first_col + col), group = at / QUANT_GROUP;
    uint64_t codes[THREAD_ROWS];
    float scales[THREAD_ROWS];
    UNROLLED(r, THREAD_ROWS) {
        int64_t source = row + r < values.rows ? row + r : row;
        codes[r] =
            *(const uint64_t *)(quant_row(&part.codes, source) + (is_nf4 ? group * half + at % half : at));
        scales[r] = quant_scales(&part.codes, FORMAT, part.k, source)[is_nf4 ? group : 0];
    }
    UNROLLED(r, THREAD_ROWS) {
        if (is_nf4 && at % QUANT_GROUP >= half)
            codes[r] >>= 4;
        Pack pack;
        EACH(i) pack.v[i] = code_value(FORMAT, (uint32_t)(codes[r] >> 8 * i) & 255) * scales[r];
        if (row + r < values.rows)
            store(values, row + r, col, pack);
    }
}

bool gpu_dequantize(Gpu *gpu, Matrix values, QuantizedPart part, Error *error) {
    auto kernel = part.format == QUANT_NF4    ? dequantize_kernel<QUANT_NF4>
                  : part.format == QUANT_INT8 ? dequantize_kernel<QUANT_INT8>
                  : part.format == QUANT_E5M2 ? dequantize_kernel<QUANT_E5M2>
                                              : dequantize_kernel<QUANT_E4M3>;
    return launch_threads(gpu, divide_up(values.rows, THREAD_ROWS) * divide_up(values.cols, PACK), error,
                          kernel, values, part);
}
