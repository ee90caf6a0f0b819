// Products of bf16 pairs, for AVX-512 with its bf16 instructions. All else is the avx512 level's.
#include "kernels/cpu/multiplier.h"

#ifdef __x86_64__
#define LEVEL_TARGET "avx2,fma,f16c,avx512f,avx512vl,avx512dq,avx512bw,avx512bf16"
#define LANES 16
#define TILE_VECTORS 4
#define broadcast_word _mm512_set1_ps
#define multiply_words(a, b, sums) _mm512_dpbf16_ps(sums, (__m512bh)(a), (__m512bh)(b))
#define round_to_bf16(v) ((Halves)_mm512_cvtneps_pbh(v))
#define round_both_to_bf16(low, high) ((Vec)_mm512_cvtne2ps_pbh(high, low))
#include "kernels/cpu/simd/tile.h"

INLINE Halves load_bf16(Row row, int64_t i) {
    if (row.type != DTYPE_BF16 || (!row.is_whole && i + LANES > row.count))
        return round_to_bf16(load(row, i));
    Halves halves;
    memcpy(&halves, row.data + 2 * i, sizeof halves);
    return halves;
}

INLINE void pack_rows(float *to, const Matrix *from, int64_t panel_cols, DType type, bool is_usual) {
    int64_t words = divide_up(from->rows, 2), cols = round_up(from->cols, LINE_FLOATS);
    for (int64_t word = 0, k = 0; word < words; word++, k += 2) {
        prefetch_row(from, k + ROWS_AHEAD);
        prefetch_row(from, k + ROWS_AHEAD + 1);
        bool has_odd = k + 1 < from->rows;
        Row even = row_as(row_of(from, k), type, is_usual),
            odd = row_as(row_of(from, k + has_odd), type, is_usual);
        Bits odd_bits = (Bits){0} + (has_odd ? 0xffff0000 : 0);
        for (int64_t col = 0; col < cols; col += panel_cols) {
            int64_t width = min_i64(panel_cols, cols - col);
            float *line = to + col * words + word * width;
            for (int64_t i = 0; i < width; i += LANES) {
                Bits low = extend(load_bf16(even, col + i)), high = extend(load_bf16(odd, col + i)) << 16;
                store_floats(line + i, (Vec)(low | (high & odd_bits)));
            }
        }
    }
}

KERNEL void pack_pairs(float *to, const Matrix *from, int64_t panel_cols) {
    if (from->cols % LINE_FLOATS != 0)
        pack_rows(to, from, panel_cols, from->type, false);
    else if (from->type == DTYPE_BF16)
        pack_rows(to, from, panel_cols, DTYPE_BF16, true);
    else
        pack_rows(to, from, panel_cols, DTYPE_F32, true);
}

// Neighbours in a row are a pair already.
static void pack_pairs_transposed(float *to, const Matrix *from, int64_t panel_cols) {
    Matrix words = {from->data, DTYPE_F32, from->rows, from->cols / 2, from->stride / 2};
    avx512_kernels.floats.pack_transposed(to, &words, panel_cols);
}

// It fills whole vectors.
KERNEL void convert_to_pairs(const Matrix *to, const Matrix *from) {
    for (int64_t r = 0; r < from->rows; r++) {
        prefetch_row(from, r + ROWS_AHEAD);
        Row row = row_of(from, r);
        char *line = (char *)to->data + 2 * r * to->stride;
        int64_t i = 0;
        for (; i + 2 * (int64_t)LANES <= row.count; i += 2 * (int64_t)LANES)
            store_floats(line + 2 * i, row.type == DTYPE_BF16
                                           ? load_floats(row.data + 2 * i)
                                           : round_both_to_bf16(load_floats(row.data + 4 * i),
                                                                load_floats(row.data + 4 * (i + LANES))));
        for (; i < row.count; i += LANES) {
            Halves halves = load_bf16(row, i);
            memcpy(line + 2 * i, &halves, sizeof halves);
        }
    }
}

const Multiplier bf16_multiplier = {DTYPE_BF16, multiply, pack_pairs, pack_pairs_transposed,
                                    convert_to_pairs};
#endif
