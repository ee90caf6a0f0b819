// Matrices of 16 rows in the registers of one warp, and their products with rows in shared memory.
#pragma once

#include "kernels/cuda/ptx.cuh"

enum { WARP_ROWS = 16 };

// In 16 bits, as the left operand of a product.
template <int COLS> struct Operand { uint32_t pairs[COLS / 16][4]; };

// In fp32. Element [j][i] is in row lane_row(i / 2) and column 8 * j + lane_col() + i % 2.
template <int COLS> struct Sums { float v[COLS / 8][4]; };

// The spare pack keeps the eight rows that are loaded together in different banks.
template <int COLS> struct alignas(16) SharedRow { uint16_t v[COLS + PACK]; };

DEVICE int lane_row(int half) {
    return (int)threadIdx.x % WARP / 4 + 8 * half;
}

DEVICE int lane_col() {
    return (int)threadIdx.x % 4 * 2;
}

template <DType TYPE, int COLS> DEVICE Operand<COLS> rounded(const Sums<COLS> &sums) {
    Operand<COLS> operand;
    UNROLLED(j, COLS / 8) UNROLLED(half, 2) {
        operand.pairs[j / 2][j % 2 * 2 + half] = narrow(TYPE, sums.v[j][2 * half], sums.v[j][2 * half + 1]);
    }
    return operand;
}

template <DType TYPE>
DEVICE void multiply(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    if (TYPE == DTYPE_F16 && !ptx_is_after_turing()) {
        ptx_multiply_8(sums, a[0], a[1], b0);
        ptx_multiply_8(sums, a[2], a[3], b1);
    } else {
        ptx_multiply_16(TYPE, sums, a, b0, b1);
    }
}

// a times the transpose of COUNT rows.
template <DType TYPE, int COUNT, int COLS>
DEVICE Sums<COUNT> dot_rows(const Operand<COLS> &a, const SharedRow<COLS> *rows) {
    int lane = (int)threadIdx.x % WARP;
    Sums<COUNT> sums = {};
    UNROLLED(k, COLS / 16) UNROLLED(n, COUNT / 16) {
        uint32_t b[4];
        ptx_load_matrices(b, &rows[16 * n + lane / 16 * 8 + lane % 8].v[16 * k + lane / 8 % 2 * 8], false);
        multiply<TYPE>(sums.v[2 * n], a.pairs[k], b[0], b[1]);
        multiply<TYPE>(sums.v[2 * n + 1], a.pairs[k], b[2], b[3]);
    }
    return sums;
}

// sums += the weights, rounded, times COUNT rows.
template <DType TYPE, int COUNT, int COLS>
DEVICE void add_weighted_rows(Sums<COLS> &sums, const Sums<COUNT> &weights, const SharedRow<COLS> *rows) {
    int lane = (int)threadIdx.x % WARP;
    Operand<COUNT> a = rounded<TYPE>(weights);
    UNROLLED(k, COUNT / 16) UNROLLED(n, COLS / 16) {
        uint32_t b[4];
        ptx_load_matrices(b, &rows[16 * k + lane % 16].v[16 * n + lane / 16 * 8], true);
        multiply<TYPE>(sums.v[2 * n], a.pairs[k], b[0], b[1]);
        multiply<TYPE>(sums.v[2 * n + 1], a.pairs[k], b[2], b[3]);
    }
}

// These join the values of the four lanes that share a row.

DEVICE float row_sum(float value) {
    return lane_sum(value, 4);
}

DEVICE float row_max(float value) {
    value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, 1));
    return fmaxf(value, __shfl_xor_sync(ALL_LANES, value, 2));
}
