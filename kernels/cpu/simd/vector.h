// Vectors of LANES floats. Only the few functions that name an intrinsic differ between levels.
#pragma once

#include "base/memory.h"
#include "kernels/cpu/kernels.h"
#include "kernels/random_bits.h"

#include <math.h>

#ifdef LEVEL_TARGET
#include <immintrin.h>
#define KERNEL static __attribute__((target(LEVEL_TARGET)))
#else
#define KERNEL static
#endif
#define INLINE KERNEL inline __attribute__((always_inline))

typedef float Vec __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));
typedef int32_t Mask __attribute__((vector_size(4 * LANES)));
typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));

INLINE Vec splat(float value) {
    return value - (Vec){0};
}

INLINE Vec choose(Mask mask, Vec yes, Vec no) {
    return (Vec)((mask & (Mask)yes) | (~mask & (Mask)no));
}

INLINE Vec vec_abs(Vec v) {
    return (Vec)((Bits)v & 0x7fffffff);
}

// vec_max and vec_min give b when either is NaN.
#if LANES == 16
#define vec_fma _mm512_fmadd_ps
#define vec_max _mm512_max_ps
#define vec_min _mm512_min_ps
#define vec_sqrt _mm512_sqrt_ps
#define swap_pairs(v) ((Vec)_mm512_permute_ps(v, 0xb1))
#define extend(halves) ((Bits)_mm512_cvtepu16_epi32((__m256i)(halves)))
#define shorten(bits) ((Halves)_mm512_cvtepi32_epi16((__m512i)(bits)))
#define from_f16(halves) ((Vec)_mm512_cvtph_ps((__m256i)(halves)))
#define to_f16(v) ((Halves)_mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT))
#define look_up(table, index) \
    _mm512_permutexvar_ps((__m512i)(index), _mm512_broadcast_f32x8(_mm256_loadu_ps(table)))
#define load_bytes(from) ((Mask)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)(from))))
#define store_bytes(to, v) _mm_storeu_si128((__m128i *)(to), _mm512_cvtepi32_epi8((__m512i)(v)))
#elif LANES == 8
#define vec_fma _mm256_fmadd_ps
#define vec_max _mm256_max_ps
#define vec_min _mm256_min_ps
#define vec_sqrt _mm256_sqrt_ps
#define swap_pairs(v) ((Vec)_mm256_permute_ps(v, 0xb1))
#define extend(halves) ((Bits)_mm256_cvtepu16_epi32((__m128i)(halves)))
INLINE Halves shorten(Bits bits) {
    return (Halves)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)bits),
                                    _mm256_extracti128_si256((__m256i)bits, 1));
}
#define from_f16(halves) ((Vec)_mm256_cvtph_ps((__m128i)(halves)))
#define to_f16(v) ((Halves)_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT))
#define look_up(table, index) _mm256_permutevar8x32_ps(_mm256_loadu_ps(table), (__m256i)(index))
#define load_bytes(from) ((Mask)_mm256_cvtepu8_epi32(_mm_loadu_si64(from)))
INLINE void store_bytes(uint8_t *to, Mask v) {
    __m128i halves = (__m128i)shorten((Bits)v);
    _mm_storeu_si64(to, _mm_packus_epi16(halves, halves));
}
#else
#define vec_fma(a, b, c) ((a) * (b) + (c))
#define extend(halves) __builtin_convertvector(halves, Bits)
#define shorten(bits) __builtin_convertvector(bits, Halves)
KERNEL __attribute__((noinline)) Vec from_f16(Halves h) {
    return (Vec){f16_to_float(h[0]), f16_to_float(h[1]), f16_to_float(h[2]), f16_to_float(h[3])};
}

KERNEL __attribute__((noinline)) Halves to_f16(Vec v) {
    return (Halves){f16_from_float(v[0]), f16_from_float(v[1]), f16_from_float(v[2]), f16_from_float(v[3])};
}

INLINE Vec vec_max(Vec a, Vec b) {
    return choose(a > b, a, b);
}

INLINE Vec vec_min(Vec a, Vec b) {
    return choose(a < b, a, b);
}

INLINE Vec vec_sqrt(Vec v) {
    return (Vec){sqrtf(v[0]), sqrtf(v[1]), sqrtf(v[2]), sqrtf(v[3])};
}

INLINE Vec swap_pairs(Vec v) {
    return (Vec){v[1], v[0], v[3], v[2]};
}

// Looks up each lane in a table of eight.
INLINE Vec look_up(const float *table, Mask index) {
    return (Vec){table[index[0]], table[index[1]], table[index[2]], table[index[3]]};
}

INLINE Mask load_bytes(const uint8_t *from) {
    return (Mask){from[0], from[1], from[2], from[3]};
}

INLINE void store_bytes(uint8_t *to, Mask v) {
    for (int i = 0; i < LANES; i++)
        to[i] = (uint8_t)v[i];
}
#endif

INLINE Mask lane_numbers(void) {
    static const int32_t numbers[LINE_FLOATS] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    Mask lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes;
}

// Those of `low`, then those of `high`.
INLINE Vec even_lanes(Vec low, Vec high) {
    Vec v = low;
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        v[i] = i < LANES / 2 ? low[2 * i % LANES] : high[2 * i % LANES];
    return v;
}

// counter_bits of LANES columns.
INLINE Bits column_bits(RandomKey key, int64_t first_col) {
    Bits bits = (Bits)lane_numbers() + (uint32_t)first_col;
    RANDOM_SCRAMBLE(bits, key);
    return bits;
}

// The first `count` lanes, and `rest` in the others.
INLINE Vec keep_first(Vec v, int64_t count, float rest) {
    return count >= LANES ? v : choose(lane_numbers() < (int32_t)count, v, splat(rest));
}

INLINE float sum_lanes(Vec v) {
    typedef float Four __attribute__((vector_size(16)));
    Four sums = {v[0], v[1], v[2], v[3]};
#pragma GCC unroll 4
    for (int i = 4; i < LANES; i += 4)
        sums += (Four){v[i], v[i + 1], v[i + 2], v[i + 3]};
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

INLINE float max_lane(Vec v) {
    float largest = v[0];
#pragma GCC unroll 16
    for (int i = 1; i < LANES; i++)
        largest = v[i] > largest ? v[i] : largest;
    return largest;
}

// Within 3e-7. It is 0 below -87.7 and infinite above 88.4, and a NaN stays one.
INLINE Vec vec_exp(Vec x) {
    x = vec_min(splat(89), vec_max(splat(-88), x));
    // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits with the exponent's bias.
    const float shifter = 0x1.8p23f + 127;
    Vec shifted = vec_fma(x, splat(1.44269504f), splat(shifter)), n = shifted - shifter;
    Vec r = vec_fma(n, splat(2.12194440e-4f), vec_fma(n, splat(-0.693359375f), x));
    // The polynomial with the least relative error for |r| <= ln(2) / 2.
    Vec p = vec_fma(splat(0.00829031325f), r, splat(0.0418979856f));
    p = vec_fma(p, r, splat(0.166676366f));
    p = vec_fma(p, r, splat(0.499991491f));
    p = vec_fma(p, r, splat(0.999999707f));
    p = vec_fma(p, r, splat(1));
    return p * (Vec)((Bits)shifted << 23);
}

INLINE Vec sigmoid(Vec x) {
    return 1 / (1 + vec_exp(-x));
}

INLINE Vec load_floats(const void *from) {
    Vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void store_floats(void *to, Vec v) {
    memcpy(to, &v, sizeof v);
}

// One row of an operand, of `count` elements. Its type and its end are tested for each vector, which spares a
// copy of every loop for every mix of types.
typedef struct {
    char *data; // NULL for an absent operand
    int64_t count;
    DType type;
    bool is_whole; // known to be whole vectors
} Row;

// The busiest loops have a second copy for their usual operands, in which `is_usual` is constant and true.
// That removes the tests, and nearly halves their time.
INLINE Row row_as(Row row, DType type, bool is_usual) {
    return is_usual ? (Row){row.data, row.count, type, true} : row;
}

// Whether row_as may be told so. The baseline level is not worth the second copy.
INLINE bool is_usual_matrix(const Matrix *m, DType type) {
    return LANES >= 8 && (!m->rows || (m->type == type && m->cols % LANES == 0));
}

INLINE Row row_part(const Matrix *m, int64_t row, int64_t first_col, int64_t count) {
    if (!m->rows)
        return (Row){0};
    // Per-sample operands repeat.
    int64_t first = (row < m->rows ? row : row % m->rows) * m->stride + first_col;
    return (Row){(char *)m->data + first * dtype_bytes(m->type), count, m->type, false};
}

INLINE Row row_of(const Matrix *m, int64_t row) {
    return row_part(m, row, 0, m->cols);
}

INLINE Row row_of_floats(const float *data, int64_t count) {
    return (Row){(char *)data, count, DTYPE_F32, false};
}

INLINE Vec load_whole(const char *data, DType type, int64_t i) {
    if (type == DTYPE_F32)
        return load_floats(data + 4 * i);
    Halves halves;
    memcpy(&halves, data + 2 * i, sizeof halves);
    return type == DTYPE_BF16 ? (Vec)(extend(halves) << 16) : from_f16(halves);
}

INLINE Halves to_bf16(Vec v) {
    Bits bits = (Bits)v, rounded = bits + 0x7fff + (bits >> 16 & 1);
    Mask is_nan = v != v; // NOLINT(misc-redundant-expression)
    return shorten((Bits)choose(is_nan, (Vec)(bits | 0x400000), (Vec)rounded) >> 16);
}

INLINE void store_whole(char *data, DType type, int64_t i, Vec v) {
    if (type == DTYPE_F32) {
        store_floats(data + 4 * i, v);
        return;
    }
    Halves halves = type == DTYPE_BF16 ? to_bf16(v) : to_f16(v);
    memcpy(data + 2 * i, &halves, sizeof halves);
}

KERNEL __attribute__((noinline, cold)) Vec load_tail(const char *data, DType type, int64_t i, int64_t end) {
    char whole[sizeof(Vec)] = {0};
    int64_t element = dtype_bytes(type);
    if (i < end)
        memcpy(whole, data + i * element, (size_t)((end - i) * element));
    return load_whole(whole, type, 0);
}

KERNEL __attribute__((noinline, cold)) void store_tail(char *data, DType type, int64_t i, int64_t end,
                                                       Vec v) {
    char whole[sizeof(Vec)];
    int64_t element = dtype_bytes(type);
    store_whole(whole, type, 0, v);
    memcpy(data + i * element, whole, (size_t)((end - i) * element));
}

// Elements past the row's end read as zero.
INLINE Vec load(Row row, int64_t i) {
    return row.is_whole || i + LANES <= row.count ? load_whole(row.data, row.type, i)
                                                  : load_tail(row.data, row.type, i, row.count);
}

INLINE float element_of(Row row, int64_t i) {
    if (row.type == DTYPE_F32)
        return ((const float *)row.data)[i];
    uint16_t bits = ((const uint16_t *)row.data)[i];
    return row.type == DTYPE_BF16 ? bf16_to_float(bits) : f16_to_float(bits);
}

// Elements past the row's end are not written.
INLINE void store(Row row, int64_t i, Vec v) {
    if (row.is_whole || i + LANES <= row.count)
        store_whole(row.data, row.type, i, v);
    else
        store_tail(row.data, row.type, i, row.count, v);
}
