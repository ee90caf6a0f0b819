// The register tile of OP_INT8_GEMM. A level that defines LEVEL_DOT_BYTES uses that instruction.
#pragma once

#include "kernels/cpu/simd/vector.h"

enum { INT8_PANEL_COLS = TILE_VECTORS * LANES, INT8_TILE_ROWS = LANES == 16 ? 6 : 4 };

// Adds to each lane its four unsigned bytes of `weights` times its four signed bytes of `x`.
#ifdef LEVEL_DOT_BYTES
enum { LARGEST_X = 127 };
#define dot_bytes LEVEL_DOT_BYTES
#elif LANES >= 8
// The instruction adds two products in 16 bits, and saturates. 2 * 255 * 64 is just below that.
enum { LARGEST_X = 64 };
INLINE Mask dot_bytes(Mask sums, Mask weights, Mask x) {
#if LANES == 16
    __m512i pairs = _mm512_maddubs_epi16((__m512i)weights, (__m512i)x);
    return sums + (Mask)_mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
#else
    __m256i pairs = _mm256_maddubs_epi16((__m256i)weights, (__m256i)x);
    return sums + (Mask)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
#endif
}
#else
enum { LARGEST_X = 127 };
INLINE Mask dot_bytes(Mask sums, Mask weights, Mask x) {
#pragma GCC unroll 4
    for (int shift = 0; shift < 32; shift += 8)
        sums += (weights >> shift & 255) * ((Mask)((Bits)x << (24 - shift)) >> 24);
    return sums;
}
#endif

// Without this, GCC adds several products to each other first, and runs out of registers.
#if LANES >= 8 && defined(__x86_64__) && !defined(SIMDE_VERSION)
#define KEEP_IN_REGISTER(v) __asm__("" : "+v"(v))
#else
#define KEEP_IN_REGISTER(v) (void)(v)
#endif

// One block of the depth, in which each row of x has one scale.
INLINE void multiply_block(const Int8Product *p, int64_t row, int64_t col, int64_t first) {
    int64_t x_stride = p->x_stride, blocks_stride = p->blocks_stride, c_stride = p->c_stride;
    const Int8Block *blocks = p->blocks + row * blocks_stride + first / INT8_BLOCK;
    const Mask *weights = (const Mask *)(p->weights + col * p->depth + first * INT8_PANEL_COLS);
    Mask sums[INT8_TILE_ROWS][TILE_VECTORS];
#pragma GCC unroll 6
    for (int r = 0; r < INT8_TILE_ROWS; r++)
#pragma GCC unroll 4
        for (int v = 0; v < TILE_VECTORS; v++)
            sums[r][v] = blocks[r * blocks_stride].offset + (Mask){0};
    const uint8_t *x = p->x + row * x_stride + first, *end = x + min_i64(INT8_BLOCK, p->depth - first);
    float *c = p->c + row * c_stride + col;
    // Prefetch the next call's rows into L2: a line of x with each panel, and a line of c with each
    // block.
#pragma GCC unroll 6
    for (int r = 0; r < INT8_TILE_ROWS; r++) {
        __builtin_prefetch(x + (p->rows + r) * x_stride + col, 0, 2);
        __builtin_prefetch(c + (p->rows + r) * c_stride + first / INT8_BLOCK * LINE_FLOATS, 0, 2);
    }
    do {
#pragma GCC unroll 2
        for (int word = 0; word < 2; word++, x += 4, weights += TILE_VECTORS) {
#pragma GCC unroll 6
            for (int r = 0; r < INT8_TILE_ROWS; r++) {
                int32_t four;
                memcpy(&four, x + r * x_stride, sizeof four);
#pragma GCC unroll 4
                for (int v = 0; v < TILE_VECTORS; v++) {
                    sums[r][v] = dot_bytes(sums[r][v], weights[v], four + (Mask){0});
                    KEEP_IN_REGISTER(sums[r][v]);
                }
            }
        }
    } while (x != end);
    bool add = p->add || first > 0;
#pragma GCC unroll 6
    for (int r = 0; r < INT8_TILE_ROWS; r++, c += c_stride) {
        Vec scale = splat(blocks[r * blocks_stride].scale);
#pragma GCC unroll 4
        for (int v = 0; v < TILE_VECTORS; v++)
            store_floats(c + v * LANES, vec_fma(__builtin_convertvector(sums[r][v], Vec), scale,
                                                add ? load_floats(c + v * LANES) : splat(0)));
    }
}

// A block of a panel stays in the L1 cache while the rows pass over it.
KERNEL void multiply_int8(const Int8Product *p) {
    for (int64_t first = 0; first < p->depth; first += INT8_BLOCK)
        for (int64_t col = 0; col < p->cols; col += INT8_PANEL_COLS)
            for (int64_t row = 0; row < p->rows; row += INT8_TILE_ROWS)
                multiply_block(p, row, col, first);
}
