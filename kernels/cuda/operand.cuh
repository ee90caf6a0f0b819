// Lets one kernel body serve two cases, chosen by its template parameter HELD:
// - GENERAL takes any type, alignment and size, and reads a pack each time that it is used.
// - Any other value is the fast case: aligned bf16 with fp32 vectors, and 32-bit indices. A thread starts the
//   loads of HELD packs of each operand before it uses any, and keeps them in registers.
// An H100 can issue only about 9 instructions for each byte that it moves, and GENERAL needs as many.
//
//     Operand<HELD> x = fetch(a.x, share), out = {a.out, share};
//     EACH_OF_SHARE(p, share) out.set(p, f(x.get(p)));
#pragma once

#include "kernels/cuda/pack.cuh"

#include <initializer_list>
#include <type_traits>

#define METHOD __device__ __forceinline__

enum { GENERAL = 0 };

// Whether each matrix is absent, or has this type and suits the fast case.
static inline bool suit_fast_case(DType type, std::initializer_list<Matrix> matrices) {
    bool all = true;
    for (const Matrix &m : matrices) {
        int64_t pitch = m.rows > 1 ? m.stride * dtype_bytes(type) : 0;
        all &= !m.rows || (m.type == type && m.cols % PACK == 0 && ((int64_t)m.data | pitch) % 16 == 0 &&
                           m.rows * max_i64(m.stride, m.cols) <= UINT32_MAX);
    }
    return all;
}

static inline bool takes_fast_case(const Gpu *gpu, std::initializer_list<Matrix> matrices,
                                   std::initializer_list<Matrix> vectors = {}) {
    return !gpu->portable && !gpu->general_kernels && suit_fast_case(DTYPE_BF16, matrices) &&
           suit_fast_case(DTYPE_F32, vectors);
}

template <int HELD> using Index = std::conditional_t<HELD == GENERAL, int64_t, uint32_t>;

// For a matrix that suits the fast case.
DEVICE char *address_of(const Matrix &m, size_t element_bytes, uint32_t row, uint32_t col) {
    return (char *)m.data + (row * (uint32_t)m.stride + col) * element_bytes;
}

// A pack of an fp32 operand.
template <int HELD> DEVICE Pack load_fp32(const Matrix &m, Index<HELD> row, Index<HELD> col) {
    if constexpr (HELD == GENERAL) {
        return load(m, row, col);
    } else {
        const float4 *from = (const float4 *)address_of(m, sizeof(float), row, col);
        float4 low = from[0], high = from[1];
        return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
    }
}

// The packs that a thread takes. Number p is at (row + p * row_step, col + p * col_step).
template <int HELD> struct Share {
    Index<HELD> row, col, row_step, col_step;
    int count;

    METHOD Index<HELD> row_of(int p) const {
        return row + (Index<HELD>)p * row_step;
    }
    METHOD Index<HELD> col_of(int p) const {
        return col + (Index<HELD>)p * col_step;
    }
};

// To spare branches, the fast case goes past the count. Those packs read as absent, and are not stored.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define EACH_OF_SHARE(p, share) _Pragma("unroll") for (int p = 0; p < (HELD ? HELD : (share).count); p++)

// A thread's share of a matrix.
template <int HELD> struct Operand {
    Matrix m;
    Share<HELD> share;
    float absent = 0;
    uint4 held[HELD ? HELD : 1] = {};

    // What was fetched or, with its rounding, what was set.
    METHOD Pack get(int p) const {
        if constexpr (HELD == GENERAL)
            return has(p) ? load(m, share.row_of(p), share.col_of(p)) : pack_of(absent);
        else
            return widen_pack(DTYPE_BF16, held[p]);
    }

    METHOD void set(int p, const Pack &pack) {
        if constexpr (HELD != GENERAL) {
            held[p] = narrow_pack(DTYPE_BF16, pack);
            if (p < share.count)
                __stwb(address(p), held[p]);
        } else if (p < share.count) {
            store(m, share.row_of(p), share.col_of(p), pack);
        }
    }

    METHOD bool has(int p) const {
        return m.rows && p < share.count;
    }
    METHOD uint4 *address(int p) const {
        return (uint4 *)address_of(m, sizeof(uint16_t), share.row_of(p), share.col_of(p));
    }
};

// If the matrix is absent, its elements read as `absent`, which bf16 must hold exactly.
template <int HELD> DEVICE Operand<HELD> fetch(const Matrix &m, const Share<HELD> &share, float absent = 0) {
    Operand<HELD> x = {m, share, absent};
    if constexpr (HELD != GENERAL) {
        uint32_t pair = (__float_as_uint(absent) >> 16) * 0x10001;
        EACH_OF_SHARE(p, share) x.held[p] = x.has(p) ? *x.address(p) : uint4{pair, pair, pair, pair};
    }
    return x;
}

// A per-sample operand, in the columns of a share whose rows are all of one sample. It is read at each use.
template <int HELD> struct Vector {
    Matrix m;
    Share<HELD> share;
    float absent;

    METHOD Pack get(int p) const {
        return m.rows && p < share.count ? load_fp32<HELD>(m, share.row, share.col_of(p)) : pack_of(absent);
    }
};

template <int HELD> DEVICE Vector<HELD> vector_of(const Matrix &m, Share<HELD> share, float absent = 0) {
    share.row = m.rows > 1 ? share.row % (Index<HELD>)m.rows : 0;
    return {m, share, absent};
}
