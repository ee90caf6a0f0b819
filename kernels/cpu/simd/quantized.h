// Quantizes rows to the formats of kernels/quantized.h, and dequantizes them.
#pragma once

#include "kernels/cpu/simd/vector.h"
#include "kernels/quantized.h"

enum { NF4_BYTES = QUANT_GROUP / 2 };

// Magnitudes are compared by their bits, among which a NaN is the largest, so that none gets lost.
INLINE Mask larger_bits(Mask largest, Vec v) {
    Mask bits = (Mask)v & 0x7fffffff;
#if LANES == 16
    return (Mask)_mm512_max_epi32((__m512i)bits, (__m512i)largest);
#elif LANES == 8
    return (Mask)_mm256_max_epi32((__m256i)bits, (__m256i)largest);
#else
    return (Mask)choose(bits > largest, (Vec)bits, (Vec)largest);
#endif
}

// Lane i receives lane i ^ distance. `distance` is a constant wherever this is inlined.
INLINE Vec exchange(Vec v, int distance) {
#ifdef __clang__
    Vec exchanged;
    for (int i = 0; i < LANES; i++)
        exchanged[i] = v[i ^ distance];
    return exchanged;
#else
    return __builtin_shuffle(v, lane_numbers() ^ distance);
#endif
}

// Of all lanes, and at least LEAST_MAXIMUM.
INLINE float maximum_of(Mask largest) {
    largest = larger_bits(largest, splat(LEAST_MAXIMUM));
#pragma GCC unroll 4
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        largest = larger_bits(largest, exchange((Vec)largest, distance));
    return ((Vec)largest)[0];
}

INLINE float largest_magnitude(Row row, int64_t first, int64_t end) {
    Mask largest = {0};
    for (int64_t i = first; i < end; i += LANES)
        largest = larger_bits(largest, load(row, i));
    return maximum_of(largest);
}

// To nearest even, for magnitudes below 2^22: adding 1.5 * 2^23 leaves the integer in the low bits.
INLINE Mask nearest_integer(Vec v) {
    return (Mask)((Bits)(v + 0x1.8p23f) - (Bits)splat(0x1.8p23f));
}

INLINE Mask fp8_code(Vec v, int fraction_bits) {
    uint32_t bias = (1U << (6 - fraction_bits)) - 1, dropped = 23U - (uint32_t)fraction_bits;
    float least_normal = 2 / (float)(1U << bias), steps = (float)(1 << fraction_bits) / least_normal;
    Bits bits = (Bits)v & 0x7fffffff;
    Bits normal = ((bits + ((1U << (dropped - 1)) - 1) + (bits >> dropped & 1)) >> dropped) -
                  ((127 - bias) << fraction_bits);
    Vec code = choose((Vec)bits < least_normal, (Vec)nearest_integer((Vec)bits * steps), (Vec)normal);
    return (Mask)(((Bits)code & 127) | ((Bits)v >> 24 & 128));
}

// A binary search of the midpoints between levels. The table lists them in the order of the search.
INLINE Mask nf4_code(Vec v) {
    static const float l[] = NF4_LEVELS;
    Mask code = {0};
#pragma GCC unroll 4
    for (int step = 8; step > 0; step /= 2) {
        float midpoints[8] = {0};
        int count = 8 / step; // in the loop's condition, UBSan's check of it would void the pragma
#pragma GCC unroll 8
        for (int i = 0; i < count; i++)
            midpoints[i] = (l[(2 * i + 1) * step - 1] + l[(2 * i + 1) * step]) / 2;
        code = code + code - (v > look_up(midpoints, code));
    }
    return code;
}

INLINE void encode_nf4(Row from, uint8_t *codes, float *scales) {
    for (int64_t col = 0; col < from.count; col += QUANT_GROUP, codes += NF4_BYTES) {
        float inverse = 1 / (*scales++ = largest_magnitude(from, col, col + QUANT_GROUP));
        for (int64_t i = 0; i < NF4_BYTES; i += LANES)
            store_bytes(codes + i, nf4_code(load(from, col + i) * inverse) |
                                       nf4_code(load(from, col + NF4_BYTES + i) * inverse) << 4);
    }
}

KERNEL void quantize(QuantFormat format, const Matrix *values, const Matrix *codes) {
    int64_t k = values->cols;
    float largest_code = format == QUANT_E4M3 ? 448 : format == QUANT_E5M2 ? 57344 : LARGEST_INT8;
    for (int64_t r = 0; r < values->rows; r++) {
        Row from = row_of(values, r);
        uint8_t *to = memset(quant_row(codes, r), 0, (size_t)codes->cols);
        float *scales = quant_scales(codes, format, k, r);
        if (format == QUANT_NF4) {
            encode_nf4(from, to, scales);
            continue;
        }
        float scale = *scales = largest_magnitude(from, 0, k) / largest_code;
        for (int64_t i = 0; i < k; i += LANES) {
            Vec v = load(from, i) / scale;
            store_bytes(to + i, format == QUANT_E4M3   ? fp8_code(v, 3)
                                : format == QUANT_E5M2 ? fp8_code(v, 2)
                                                       : nearest_integer(v) & 255);
        }
    }
}

INLINE Vec int8_values(Mask bytes) {
    return __builtin_convertvector((bytes ^ 128) - 128, Vec);
}

// Both fp8 types are fp16 with fewer bits.
INLINE Vec code_values(QuantFormat format, const uint8_t *row, int64_t col) {
    static const float levels[] = NF4_LEVELS;
    if (format == QUANT_NF4) {
        Mask code = load_bytes(row + col / QUANT_GROUP * NF4_BYTES + col % NF4_BYTES) >>
                    (int32_t)(col / NF4_BYTES % 2 * 4);
        return choose((code & 8) > 0, look_up(levels + 8, code & 7), look_up(levels, code & 7));
    }
    Mask code = load_bytes(row + col);
    if (format == QUANT_INT8)
        return int8_values(code);
    if (format == QUANT_E5M2)
        return from_f16(shorten((Bits)code << 8));
    Vec v = from_f16(shorten((Bits)(code + (code & 128)) << 7)) * 256;
    return choose((code & 127) == 127, splat(NAN), v);
}

KERNEL void dequantize(const QuantizedPart *part, const Matrix *values) {
    QuantFormat format = part->format;
    for (int64_t r = 0; r < values->rows; r++) {
        Row to = row_of(values, r);
        const uint8_t *codes = quant_row(&part->codes, r);
        const float *scales = quant_scales(&part->codes, format, part->k, r);
        for (int64_t i = 0; i < to.count; i += LANES) {
            int64_t col = part->first_col + i;
            store(to, i,
                  code_values(format, codes, col) * scales[format == QUANT_NF4 ? col / QUANT_GROUP : 0]);
        }
    }
}
