// From an int8 product's sums to its output. Our own product and the kernel that follows cuBLASLt's share
// this, and so give the same bits.
//
// A block finishes a tile of TILE_ROWS by SPAN, and a warp a strip of 16 rows of that. A lane holds its share
// of rows lane_row(0) and lane_row(1).
#pragma once

#include "kernels/cuda/fragments.cuh"
#include "kernels/cuda/rotation.cuh"

extern "C" {
#include "kernels/cuda/int8.h"
}

enum { TILE_ROWS = BLOCK / WARP * WARP_ROWS };

struct Tile {
    int64_t row, col;
};

struct alignas(16) TileColumns {
    float scales[SPAN], biases[SPAN];
};

DEVICE int64_t within(int64_t index, int64_t count) {
    return index < count ? index : count - 1;
}

// A barrier must follow.
DEVICE void stage_columns(TileColumns &columns, const Int8Product &p, Tile tile) {
    static_assert(BLOCK == SPAN, "a thread for each column");
    int64_t col = within(tile.col + threadIdx.x, p.out.cols);
    columns.scales[threadIdx.x] =
        p.backward ? load_one(p.column_scales, 0, col) : *quant_scales(&p.w, QUANT_ROTATED, p.x.cols, col);
    columns.biases[threadIdx.x] = p.bias.rows ? load_one(p.bias, 0, col) : 0;
}

DEVICE Pack pack_of_sums(int4 low, int4 high) {
    return {{(float)low.x, (float)low.y, (float)low.z, (float)low.w, (float)high.x, (float)high.y,
             (float)high.z, (float)high.w}};
}

// Four 16-bit elements, or zeros.
DEVICE uint2 load_four(const uint16_t *from, bool present) {
    return present ? *(const uint2 *)from : uint2{};
}

DEVICE void transpose_fours(uint2 (&fours)[4]) {
    uint2 a = fours[0], b = fours[1], c = fours[2], d = fours[3];
    UNROLLED(i, 2) {
        uint32_t picks = i ? 0x7632 : 0x5410;
        fours[i] = {__byte_perm(a.x, b.x, picks), __byte_perm(c.x, d.x, picks)};
        fours[2 + i] = {__byte_perm(a.y, b.y, picks), __byte_perm(c.y, d.y, picks)};
    }
}

// Adds 16 ranks of one segment's low-rank term. A product does not mind the order of its depth, so a lane
// takes four neighbouring ranks. Product j of a pack has every fourth column from j on, which leaves its sums
// in the lanes whose packs hold those columns.
DEVICE void add_ranks(Span (&spans)[2], const Int8Product &p, Tile strip, int segment, int first_rank) {
    const LoraSegment &s = p.lora.segments[segment];
    int rank = first_rank + 2 * lane_col(), col = (int)strip.col - s.first_col + 4 * lane_row(0);
    uint2 left[2], rights[SPAN_PACKS][4];
    UNROLLED(half, 2) {
        int64_t row = within(strip.row + lane_row(half), p.out.rows);
        left[half] = load_four((const uint16_t *)p.left.data + row * p.left.stride + s.first_rank + rank,
                               rank < s.rank);
    }
    const uint16_t *right = (const uint16_t *)p.rights[segment].data;
    int64_t stride = p.rights[segment].stride, at = p.backward ? rank * stride + col : col * stride + rank;
    UNROLLED(pack, SPAN_PACKS) {
        bool present = rank < s.rank && (unsigned)(col + pack * SPAN_STEP) < (unsigned)s.cols;
        UNROLLED(j, 4) rights[pack][j] = load_four(right + (at + j * stride), present);
        at += SPAN_STEP * (p.backward ? 1 : stride);
    }
    const uint32_t a[] = {left[0].x, left[1].x, left[0].y, left[1].y};
    UNROLLED(pack, SPAN_PACKS) {
        uint2(&b)[4] = rights[pack];
        float sums[4][4] = {};
        if (p.backward)
            transpose_fours(b);
        if (p.left.type == DTYPE_F16 || !ptx_is_after_turing()) { // Turing has no other
            UNROLLED(j, 4) multiply<DTYPE_F16>(sums[j], a, b[j].x, b[j].y);
        } else {
            UNROLLED(j, 4) multiply<DTYPE_BF16>(sums[j], a, b[j].x, b[j].y);
        }
        UNROLLED(half, 2) EACH(i) {
            float &value = spans[half].packs[pack].v[i];
            value = fmaf(s.scale, sums[i % 4][2 * half + i / 4], value);
        }
    }
}

DEVICE void add_term(Span (&spans)[2], const Int8Product &p, Tile strip) {
#pragma unroll 1
    for (int i = 0; i < p.lora.count; i++) {
        const LoraSegment &s = p.lora.segments[i];
        if (s.first_col >= strip.col + SPAN || s.first_col + s.cols <= strip.col)
            continue;
#pragma unroll 1
        for (int rank = 0; rank < s.rank; rank += 16)
            add_ranks(spans, p, strip, i, rank);
    }
}

DEVICE void store_aligned_bf16(Span &span, const Int8Product &p, int64_t row, int64_t first_col) {
    uint4 *to = (uint4 *)((uint16_t *)p.out.data + row * p.out.stride + first_col + span_col(0));
    int count = (int)(p.out.cols - first_col) / SPAN_STEP;
    if (p.accumulate) {
        uint4 before[SPAN_PACKS];
        UNROLLED(pack, SPAN_PACKS) before[pack] = pack < count ? to[pack * SPAN_LANES] : uint4{};
        UNROLLED(pack, SPAN_PACKS) EACH(i) span.packs[pack].v[i] += widen_pack(DTYPE_BF16, before[pack]).v[i];
    }
    UNROLLED(pack, SPAN_PACKS) {
        if (pack < count)
            __stwb(&to[pack * SPAN_LANES], narrow_pack(DTYPE_BF16, span.packs[pack]));
    }
}

// Registers cannot be indexed, so the packs move up in turn. Unrolled, this would be half of the kernel.
DEVICE void store_any(Span &span, const Int8Product &p, int64_t row, int64_t first_col) {
#pragma unroll 1
    for (int pack = 0; pack < SPAN_PACKS && first_col + span_col(pack) < p.out.cols; pack++) {
        if (p.accumulate) {
            Pack before = load(p.out, row, first_col + span_col(pack));
            EACH(i) span.packs[0].v[i] += before.v[i];
        }
        store(p.out, row, first_col + span_col(pack), span.packs[0]);
        UNROLLED(i, SPAN_PACKS - 1) span.packs[i] = span.packs[i + 1];
    }
}

DEVICE Tile strip_of(Tile tile) {
    return {tile.row + threadIdx.x / WARP * WARP_ROWS, tile.col};
}

// `spans` are the sums.
DEVICE void finish_strip(const Int8Product &p, const TileColumns &columns, Tile strip, Span (&spans)[2]) {
    if (strip.row >= p.out.rows)
        return;
    float steps[2];
    UNROLLED(half, 2) steps[half] = p.steps[within(strip.row + lane_row(half), p.out.rows)];
    UNROLLED(half, 2) rotate(spans[half], p.backward ? rotation_width(p.out.cols) : QUANT_GROUP);
    UNROLLED(pack, SPAN_PACKS) EACH(i) UNROLLED(half, 2) {
        float &value = spans[half].packs[pack].v[i];
        value =
            fmaf(value * steps[half], columns.scales[span_col(pack) + i], columns.biases[span_col(pack) + i]);
    }
    add_term(spans, p, strip);
    UNROLLED(half, 2) {
        int64_t row = strip.row + lane_row(half);
        if (row < p.out.rows && p.out.type == DTYPE_BF16 &&
            is_whole((uint16_t *)p.out.data + row * p.out.stride, PACK))
            store_aligned_bf16(spans[half], p, row, strip.col);
        else if (row < p.out.rows)
            store_any(spans[half], p, row, strip.col);
    }
}
