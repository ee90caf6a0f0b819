// Packs the operands of OP_INT8_GEMM's register tile, and converts its sums.
#pragma once

#include "kernels/cpu/simd/int8_tile.h"
#include "kernels/cpu/simd/product.h"
#include "kernels/cpu/simd/rotation.h"

// The instructions take the weights as unsigned, so 128 is added to each.
#define RAISE_BYTES 0x80808080U

KERNEL void round_to_int8(const Matrix *x, int64_t row, const Int8Side *side, int largest_x, uint8_t *codes,
                          Int8Block *blocks) {
    Row from = row_of(x, row);
    for (int64_t first = 0; first < from.count; first += INT8_BLOCK) {
        float values[INT8_BLOCK];
        int64_t count = min_i64(INT8_BLOCK, from.count - first);
        for (int64_t i = 0; i < count; i += LANES)
            store_floats(values + i, load(from, first + i) * load_floats(side->scales + first + i));
        rotate_blocks(values, count, side->rotation);
        float scale = largest_magnitude(row_of_floats(values, count), 0, count) / (float)largest_x;
        Vec total = splat(0);
        for (int64_t i = 0; i < count; i += LANES) {
            Mask code = nearest_integer(load_floats(values + i) * (1 / scale)) & 255;
            store_bytes(codes + first + i, code);
            total += int8_values(code);
        }
        *blocks++ = (Int8Block){scale, -128 * (int32_t)sum_lanes(total)};
    }
}

// Where the four bytes from `depth` on of column `col` go.
INLINE uint8_t *packed_word(uint8_t *to, int64_t whole_depth, int64_t depth, int64_t col) {
    return to + (col & -INT8_PANEL_COLS) * whole_depth + depth * INT8_PANEL_COLS +
           (col & (INT8_PANEL_COLS - 1)) * 4;
}

KERNEL void pack_int8(uint8_t *to, const Matrix *from) {
    for (int64_t depth = 0; depth < from->rows; depth += 4) {
        for (int r = 0; r < 4; r++)
            prefetch_row(from, depth + r + 8);
        for (int64_t col = 0; col < from->cols; col += LANES) {
            Bits words = {0};
#pragma GCC unroll 4
            for (int r = 0; r < 4; r++)
                words |= (Bits)load_bytes(quant_row(from, depth + r) + col) << 8 * r;
            store_floats(packed_word(to, from->rows, depth, col), (Vec)(words ^ RAISE_BYTES));
        }
    }
}

KERNEL void pack_int8_transposed(uint8_t *to, const Matrix *from) {
    for (int64_t col = 0; col < from->rows; col += 8) {
        int64_t ahead = col + 16 <= from->rows ? 8 * from->stride : 0;
        for (int64_t depth = 0; depth < from->cols; depth += sizeof(Words)) {
            Words w[8];
#pragma GCC unroll 8
            for (int i = 0; i < 8; i++) {
                memcpy(&w[i], quant_row(from, col + i) + depth, sizeof(Words));
                __builtin_prefetch(quant_row(from, col + i) + depth + ahead);
            }
            transpose_words(w);
#pragma GCC unroll 8
            for (int i = 0; i < 8; i++) {
                w[i] ^= RAISE_BYTES;
                memcpy(packed_word(to, from->cols, depth + 4 * i, col), &w[i], sizeof(Words));
            }
        }
    }
}

KERNEL void rotate_back(const Matrix *sums, const Int8Side *side) {
    for (int64_t r = 0; r < sums->rows; r++) {
        float *row = (float *)sums->data + r * sums->stride;
        rotate_blocks(row, sums->cols, side->rotation);
        for (int64_t i = 0; i < sums->cols; i += LANES)
            store_floats(row + i, load_floats(row + i) * load_floats(side->scales + i));
    }
}
