// Stochastic rounding of packs, as kernels/update_rules.h defines it.
#pragma once

#include "kernels/cuda/pack.cuh"
#include "kernels/update_rules.h"

struct PackBits {
    uint32_t v[PACK];
};

DEVICE PackBits pack_bits(const OpCall &call, int64_t row, int64_t col) {
    RandomKey key = rounding_key(&call, row, col);
    PackBits bits;
    EACH(i) bits.v[i] = counter_bits(key, (uint32_t)col + i);
    return bits;
}

// To values of `type`. `shift` is 0 for weights and 16 for moments.
DEVICE Pack round_stochastically(Pack pack, DType type, const PackBits &bits, int shift) {
    EACH(i) if (type == DTYPE_BF16 && is_finite(pack.v[i])) {
        pack.v[i] = widen(type, (__float_as_uint(pack.v[i]) + (bits.v[i] >> shift & 0xffff)) >> 16);
    }
    return pack;
}
