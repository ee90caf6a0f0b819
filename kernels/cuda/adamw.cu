// AdamW, with moments in fp32, bf16 or 8-bit codes.
#include "kernels/cuda/rounding.cuh"
#include "kernels/moment_codes.h"

static_assert(ADAMW8_BLOCK == WARP * PACK, "a warp takes one block of codes");

DEVICE void adamw_pack(const OpCall &call, Pack *weights, const Pack &gradient, Pack *m, Pack *v) {
    AdamwRates r = adamw_rates(&call);
    EACH(i) {
        float g = gradient.v[i] * r.clip;
        m->v[i] += (g - m->v[i]) * r.first;
        v->v[i] += (g * g - v->v[i]) * r.second;
        weights->v[i] -= weights->v[i] * r.decay + r.step * m->v[i] / (sqrtf(v->v[i]) * r.spread + r.epsilon);
    }
}

static __global__ void adamw_kernel(OpCall call) {
    const Matrix *out = call.out;
    int64_t row, col;
    if (!find_pack(out[0].rows, out[0].cols, &row, &col))
        return;
    Pack gradient = load(out[1], row, col);
    store(out[1], row, col, pack_of(0));
    if (update_is_skipped(&call))
        return;
    Pack weights = load(out[0], row, col), m = load(out[2], row, col), v = load(out[3], row, col);
    adamw_pack(call, &weights, gradient, &m, &v);
    if (out[4].rows)
        store(out[4], row, col, weights);
    if (out[0].type == DTYPE_BF16 || out[2].type == DTYPE_BF16 || out[3].type == DTYPE_BF16) {
        PackBits bits = pack_bits(call, row, col);
        weights = round_stochastically(weights, out[0].type, bits, 0);
        m = round_stochastically(m, out[2].type, bits, 16);
        v = round_stochastically(v, out[3].type, bits, 16);
    }
    store(out[0], row, col, weights);
    store(out[2], row, col, m);
    store(out[3], row, col, v);
}

bool gpu_adamw(Gpu *gpu, const OpCall *call, Error *error) {
    return launch_packs(gpu, call->out[0], error, adamw_kernel, *call);
}

DEVICE float decode(int cells, int code) {
    const Codebook &book = codebooks[cells - 1];
    int number = cells == SIGNED_CELLS ? abs(code - SIGNED_ZERO_CODE) : code + 1;
    int level = ((int)(__float_as_uint((float)number) >> 23) - 126 - cells) & (CODE_LEVELS - 1);
    float magnitude = number >= cells ? (float)number * book.slope[level] + book.offset[level] : 0;
    return cells == SIGNED_CELLS && code < SIGNED_ZERO_CODE ? -magnitude : magnitude;
}

DEVICE uint32_t encode(int cells, float value) {
    const Codebook &book = codebooks[cells - 1];
    float magnitude = fabsf(value);
    int level = magnitude >= book.least[4] ? 4 : 0;
    level += magnitude >= book.least[level + 2] ? 2 : 0;
    level += magnitude >= book.least[level + 1] ? 1 : 0;
    float last = (float)((2 * cells << level) - 1);
    int number = magnitude >= book.least[0]
                     ? (int)fminf(magnitude * book.density[level] + book.origin[level], last)
                     : cells - 1;
    if (cells != SIGNED_CELLS)
        return number - 1;
    return value >= 0 ? SIGNED_ZERO_CODE + number : number < SIGNED_ZERO_CODE ? SIGNED_ZERO_CODE - number : 0;
}

// One thread's part of one moment. `count` is 0 or less for a thread past the end.
struct Codes {
    int cells, count;
    uint8_t *bytes;
    float *scale;
};

DEVICE Codes codes_at(const OpCall &call, int cells, int64_t first) {
    const Matrix &codes = call.out[cells], &scales = call.out[3];
    return {cells, pack_count(first, codes.cols), (uint8_t *)codes.data + first,
            (float *)scales.data + (cells - 1) * scales.stride + first / ADAMW8_BLOCK};
}

DEVICE bool is_one_word(const Codes &codes) {
    return codes.count == PACK && (uintptr_t)codes.bytes % sizeof(uint64_t) == 0;
}

DEVICE Pack load_moment(const Codes &codes) {
    uint64_t word = 0;
    if (is_one_word(codes)) {
        word = *(const uint64_t *)codes.bytes;
    } else {
        EACH(i) if (i < codes.count) word |= (uint64_t)codes.bytes[i] << 8 * i;
    }
    float scale = *codes.scale;
    Pack pack;
    EACH(i) pack.v[i] = i < codes.count ? decode(codes.cells, (int)(word >> 8 * i & 0xff)) * scale : 0;
    return pack;
}

// The whole warp takes part. The shuffles also keep the new scale from lanes that have yet to read the old.
DEVICE void store_moment(const Codes &codes, const Pack &pack) {
    float scale = 0;
    EACH(i) scale = fmaxf(scale, fabsf(pack.v[i]));
    scale = warp_max(scale);
    if (threadIdx.x % WARP == 0)
        *codes.scale = scale;
    float inverse = scale >= FLT_MIN ? 1 / scale : 0;
    uint64_t word = 0;
    EACH(i) word |= (uint64_t)encode(codes.cells, pack.v[i] * inverse) << 8 * i;
    if (is_one_word(codes)) {
        *(uint64_t *)codes.bytes = word;
    } else {
        EACH(i) if (i < codes.count) codes.bytes[i] = (uint8_t)(word >> 8 * i);
    }
}

// These two count elements along the rows, so a pack may lie in several.
DEVICE Pack load_elements(const Matrix &m, int64_t row, int64_t col) {
    if (row < m.rows && col + PACK <= m.cols)
        return load(m, row, col);
    Pack pack;
    EACH(i) {
        pack.v[i] = row < m.rows ? load_one(m, row, col) : 0;
        if (++col == m.cols)
            row++, col = 0;
    }
    return pack;
}

DEVICE void store_elements(const Matrix &m, int64_t row, int64_t col, const Pack &pack) {
    if (row < m.rows && col + PACK <= m.cols)
        return store(m, row, col, pack);
    EACH(i) {
        if (row < m.rows)
            store_one(m, row, col, pack.v[i]);
        if (++col == m.cols)
            row++, col = 0;
    }
}

static __global__ void adamw8_kernel(OpCall call) {
    int64_t first = thread_number() * PACK, row = first / call.out[0].cols, col = first % call.out[0].cols;
    if (update_is_skipped(&call) || first / ADAMW8_BLOCK >= call.out[3].cols)
        return;
    Codes m_codes = codes_at(call, SIGNED_CELLS, first), v_codes = codes_at(call, UNSIGNED_CELLS, first);
    Pack weights = load_elements(call.out[0], row, col), m = load_moment(m_codes), v = load_moment(v_codes);
    adamw_pack(call, &weights, load_elements(call.in[3], row, col), &m, &v);
    if (call.out[0].type == DTYPE_BF16)
        weights = round_stochastically(weights, DTYPE_BF16, pack_bits(call, 0, first), 0);
    store_elements(call.out[0], row, col, weights);
    store_moment(m_codes, m);
    store_moment(v_codes, v);
}

bool gpu_adamw8(Gpu *gpu, const OpCall *call, Error *error) {
    return launch_packs(gpu, call->out[1], error, adamw8_kernel, *call);
}
