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

static __global__ void dequantize_kernel(Matrix values, QuantizedPart part) {
    int64_t row, col;
    if (!find_pack(values.rows, values.cols, &row, &col))
        return;
    const int half = QUANT_GROUP / 2;
    bool is_nf4 = part.format == QUANT_NF4;
    uint64_t at = (uint64_t)(part.first_col + col), group = at / QUANT_GROUP;
    uint64_t codes =
        *(const uint64_t *)(quant_row(&part.codes, row) + (is_nf4 ? group * half + at % half : at));
    if (is_nf4 && at % QUANT_GROUP >= half)
        codes >>= 4;
    float scale = quant_scales(&part.codes, part.format, part.k, row)[is_nf4 ? group : 0];
    Pack pack;
    EACH(i) pack.v[i] = code_value(part.format, (uint32_t)(codes >> 8 * i) & 255) * scale;
    store(values, row, col, pack);
}

bool gpu_dequantize(Gpu *gpu, Matrix values, QuantizedPart part, Error *error) {
    return launch_packs(gpu, values, error, dequantize_kernel, values, part);
}
