// Attention on tensor cores, whose scores never leave the registers.
//
// A block holds 128 queries or keys of one head, 16 to a warp, and streams those that they meet through
// shared memory. The backward pass is a kernel for each of dq, dk and dv. Each recomputes the scores, which
// costs eight products instead of five. But no sum is shared between blocks, so the bits repeat, and no
// register spills, as some do when one kernel holds k, v, dk and dv.
#include "kernels/cuda/fragments.cuh"

extern "C" {
#include "kernels/cuda/attention.h"
#include "kernels/cuda/workspace.h"
}

enum { BLOCK_ROWS = BLOCK / WARP * WARP_ROWS, THREAD_PACKS = 2 };
#define LOG2_E 1.44269504089F
#define LN_2 0.69314718056F

struct Attention {
    Matrix q, k, v, out, d_out, dq, dk, dv;
    Matrix key_counts;             // may be absent
    float *log_sum_exp, *row_sums; // [batch * heads, tokens]; the forward pass may have neither
    unsigned batch, heads, group, head_blocks;
    unsigned held_heads; // of queries or of keys, whichever the kernel holds
    int tokens;
    float scale;
    bool causal;
    bool repairs_dq; // only where it is not finite; dk and dv are left alone
};

DEVICE unsigned held_sample(const Attention &a) {
    return blockIdx.x / a.head_blocks / a.held_heads;
}

DEVICE unsigned held_head(const Attention &a) {
    return blockIdx.x / a.head_blocks % a.held_heads;
}

DEVICE int first_held_token(const Attention &a) {
    return (int)(blockIdx.x % a.head_blocks * BLOCK_ROWS);
}

DEVICE int held_token(const Attention &a, int half) {
    return first_held_token(a) + (int)(threadIdx.x / WARP * WARP_ROWS) + lane_row(half);
}

DEVICE int key_count(const Attention &a) {
    return (int)visible_keys(a.key_counts, held_sample(a), a.tokens);
}

template <int SIZE>
DEVICE uint16_t *token_start(const Attention &a, const Matrix &m, unsigned head, int token) {
    int64_t row = (int64_t)token * a.batch + held_sample(a);
    return (uint16_t *)m.data + row * m.stride + (int64_t)head * SIZE;
}

DEVICE int64_t statistic_index(const Attention &a, unsigned head, int token) {
    return (int64_t)(held_sample(a) * a.heads + head) * a.tokens + token;
}

// Here and in a tile, tokens past the last are zero.
template <int SIZE> DEVICE Operand<SIZE> load_held(const Attention &a, const Matrix &m) {
    Operand<SIZE> held = {};
    UNROLLED(half, 2) if (held_token(a, half) < a.tokens) {
        const uint16_t *from = token_start<SIZE>(a, m, held_head(a), held_token(a, half)) + lane_col();
        UNROLLED(j, SIZE / 8) held.pairs[j / 2][j % 2 * 2 + half] = *(const uint32_t *)&from[(int64_t)j * 8];
    }
    return held;
}

template <DType TYPE, int SIZE>
DEVICE void store_held(const Attention &a, const Matrix &m, const Sums<SIZE> &sums, int half, float factor) {
    if (held_token(a, half) >= a.tokens)
        return;
    uint16_t *to = token_start<SIZE>(a, m, held_head(a), held_token(a, half)) + lane_col();
    UNROLLED(j, SIZE / 8) {
        *(uint32_t *)&to[(int64_t)j * 8] =
            narrow(TYPE, sums.v[j][2 * half] * factor, sums.v[j][2 * half + 1] * factor);
    }
}

// A masked key's sums are of no use, and may not even be finite. They spoil no other key's.
template <DType TYPE, int SIZE>
DEVICE void store_held_keys(const Attention &a, const Matrix &m, Sums<SIZE> &sums, float factor) {
    int count = key_count(a);
    UNROLLED(j, SIZE / 8) UNROLLED(i, 4) if (held_token(a, i / 2) >= count) sums.v[j][i] = 0;
    UNROLLED(half, 2) store_held<TYPE>(a, m, sums, half, factor);
}

// Some tokens of two matrices: k and v, or q and d_out with their statistics.
template <int SIZE> struct Tile {
    static constexpr int ROWS = BLOCK * THREAD_PACKS * PACK / SIZE;
    SharedRow<SIZE> first[ROWS], second[ROWS];
    float statistics[2 * ROWS]; // log_sum_exp in base 2, then the row sums
};

// A thread's share of a tile on its way to shared memory. Turing has no asynchronous copy.
struct Share {
    uint4 first[THREAD_PACKS], second[THREAD_PACKS];
    float statistic;
};

template <int SIZE> DEVICE int share_row(int pack) {
    return (pack * BLOCK + (int)threadIdx.x) / (SIZE / PACK);
}

template <int SIZE> DEVICE int share_col() {
    return (int)threadIdx.x % (SIZE / PACK) * PACK;
}

template <int SIZE, bool OF_QUERIES>
DEVICE Share fetch_share(const Attention &a, unsigned head, int first_token, int end) {
    constexpr int ROWS = Tile<SIZE>::ROWS;
    Share share = {};
    UNROLLED(pack, THREAD_PACKS) {
        int token = first_token + share_row<SIZE>(pack), col = share_col<SIZE>();
        if (token < end) {
            share.first[pack] =
                *(const uint4 *)(token_start<SIZE>(a, OF_QUERIES ? a.q : a.k, head, token) + col);
            share.second[pack] =
                *(const uint4 *)(token_start<SIZE>(a, OF_QUERIES ? a.d_out : a.v, head, token) + col);
        }
    }
    int token = first_token + (int)threadIdx.x % ROWS;
    if (OF_QUERIES && threadIdx.x < 2 * ROWS && token < end)
        share.statistic = (threadIdx.x < ROWS ? a.log_sum_exp : a.row_sums)[statistic_index(a, head, token)];
    return share;
}

// With two buffers, one barrier a tile is enough: no warp can be more than a tile behind.
template <int SIZE> DEVICE Tile<SIZE> &shared_tile(unsigned number) {
    __shared__ Tile<SIZE> tiles[2];
    return tiles[number % 2];
}

// Calls visit(tile, first_token) for each tile of a head's tokens before `end`, while the next one loads.
// `visited` counts the block's tiles over all its heads.
template <int SIZE, bool OF_QUERIES, typename Visit>
DEVICE void for_each_tile(const Attention &a, unsigned head, int end, unsigned &visited, Visit visit) {
    constexpr int ROWS = Tile<SIZE>::ROWS;
    Share share = fetch_share<SIZE, OF_QUERIES>(a, head, 0, end);
    for (int first_token = 0; first_token < end; first_token += ROWS) {
        Tile<SIZE> &tile = shared_tile<SIZE>(visited++);
        UNROLLED(pack, THREAD_PACKS) {
            *(uint4 *)&tile.first[share_row<SIZE>(pack)].v[share_col<SIZE>()] = share.first[pack];
            *(uint4 *)&tile.second[share_row<SIZE>(pack)].v[share_col<SIZE>()] = share.second[pack];
        }
        if (OF_QUERIES && threadIdx.x < 2 * ROWS)
            tile.statistics[threadIdx.x] = share.statistic * (threadIdx.x < ROWS ? LOG2_E : 1);
        __syncthreads();
        share = fetch_share<SIZE, OF_QUERIES>(a, head, first_token + ROWS, end);
        visit(tile, first_token);
    }
}

// Calls visit(tile, scores) for each tile of keys that some held query sees. The scores are in base 2, and
// minus infinity for the keys that their query does not see.
template <DType TYPE, int SIZE, typename Visit>
DEVICE void for_each_key_tile(const Attention &a, Visit visit) {
    constexpr int KEYS = Tile<SIZE>::ROWS;
    Operand<SIZE> q = load_held<SIZE>(a, a.q);
    int end = key_count(a), seen[2];
    if (a.causal && first_held_token(a) + BLOCK_ROWS < end)
        end = first_held_token(a) + BLOCK_ROWS;
    UNROLLED(half, 2) seen[half] = a.causal && held_token(a, half) < end ? held_token(a, half) + 1 : end;
    unsigned visited = 0;
    for_each_tile<SIZE, false>(
        a, held_head(a) / a.group, end, visited, [&](const Tile<SIZE> &tile, int first_key) {
            Sums<KEYS> scores = dot_rows<TYPE, KEYS>(q, tile.first);
            UNROLLED(j, KEYS / 8) UNROLLED(i, 4) scores.v[j][i] *= a.scale * LOG2_E;
            if (first_key + KEYS > seen[0]) {
                UNROLLED(j, KEYS / 8)
                UNROLLED(i, 4) if (first_key + 8 * j + lane_col() + i % 2 >= seen[i / 2]) {
                    scores.v[j][i] = -INFINITY;
                }
            }
            visit(tile, scores);
        });
}

// Calls visit(tile, first_query) for each tile of each query head that shares the held keys, unless all those
// are masked.
template <int SIZE, typename Visit> DEVICE void for_each_query_tile(const Attention &a, Visit visit) {
    if (first_held_token(a) >= key_count(a))
        return;
    unsigned visited = 0;
    for (unsigned member = 0; member < a.group; member++)
        for_each_tile<SIZE, true>(a, held_head(a) * a.group + member, a.tokens, visited, visit);
}

template <DType TYPE, int SIZE>
static __global__ __launch_bounds__(BLOCK, 1) void attention_kernel(Attention a) {
    constexpr int KEYS = Tile<SIZE>::ROWS;
    Sums<SIZE> out = {};
    float largest[2] = {-FLT_MAX, -FLT_MAX}, total[2] = {0, 0};
    for_each_key_tile<TYPE, SIZE>(a, [&](const Tile<SIZE> &tile, Sums<KEYS> &weights) {
        UNROLLED(half, 2) {
            float found = largest[half];
            UNROLLED(j, KEYS / 8) UNROLLED(i, 2) found = fmaxf(found, weights.v[j][2 * half + i]);
            found = row_max(found);
            if (found > largest[half]) {
                float shrink = exp2f(largest[half] - found);
                UNROLLED(j, SIZE / 8) UNROLLED(i, 2) out.v[j][2 * half + i] *= shrink;
                total[half] *= shrink;
                largest[half] = found;
            }
        }
        UNROLLED(j, KEYS / 8) UNROLLED(i, 4) {
            weights.v[j][i] = exp2f(weights.v[j][i] - largest[i / 2]);
            total[i / 2] += weights.v[j][i];
        }
        add_weighted_rows<TYPE>(out, weights, tile.second);
    });
    UNROLLED(half, 2) {
        float sum = row_sum(total[half]);
        store_held<TYPE>(a, a.out, out, half, 1 / sum);
        if (a.log_sum_exp && lane_col() == 0 && held_token(a, half) < a.tokens)
            a.log_sum_exp[statistic_index(a, held_head(a), held_token(a, half))] =
                (largest[half] + log2f(sum)) * LN_2;
    }
}

template <DType TYPE, int SIZE>
DEVICE float dot_held(const Operand<SIZE> &x, const Operand<SIZE> &y, int half) {
    float sum = 0;
    UNROLLED(j, SIZE / 8) UNROLLED(i, 2) {
        sum += widen(TYPE, x.pairs[j / 2][j % 2 * 2 + half] >> 16 * i) *
               widen(TYPE, y.pairs[j / 2][j % 2 * 2 + half] >> 16 * i);
    }
    return row_sum(sum);
}

template <DType TYPE, int SIZE> DEVICE bool block_is_finite(const Attention &a, const Matrix &m) {
    Operand<SIZE> held = load_held<SIZE>(a, m);
    return is_finite(block_sum(dot_held<TYPE>(held, held, 0) + dot_held<TYPE>(held, held, 1)));
}

// Also leaves the row sums for the next kernel. Both apply the scale last, which spares fp16's range.
template <DType TYPE, int SIZE>
static __global__ __launch_bounds__(BLOCK, 1) void query_gradient_kernel(Attention a) {
    constexpr int KEYS = Tile<SIZE>::ROWS;
    if (a.repairs_dq && block_is_finite<TYPE, SIZE>(a, a.dq))
        return;
    Operand<SIZE> d_out = load_held<SIZE>(a, a.d_out), out = load_held<SIZE>(a, a.out);
    float row_sums[2], log_sum_exp[2] = {0, 0};
    UNROLLED(half, 2) {
        row_sums[half] = dot_held<TYPE>(d_out, out, half);
        if (held_token(a, half) < a.tokens) {
            int64_t index = statistic_index(a, held_head(a), held_token(a, half));
            log_sum_exp[half] = a.log_sum_exp[index] * LOG2_E;
            if (lane_col() == 0)
                a.row_sums[index] = row_sums[half];
        }
    }
    Sums<SIZE> dq = {};
    for_each_key_tile<TYPE, SIZE>(a, [&](const Tile<SIZE> &tile, const Sums<KEYS> &scores) {
        Sums<KEYS> gradient = dot_rows<TYPE, KEYS>(d_out, tile.second);
        UNROLLED(j, KEYS / 8) UNROLLED(i, 4) {
            gradient.v[j][i] =
                exp2f(scores.v[j][i] - log_sum_exp[i / 2]) * (gradient.v[j][i] - row_sums[i / 2]);
        }
        add_weighted_rows<TYPE>(dq, gradient, tile.first);
    });
    UNROLLED(half, 2) store_held<TYPE>(a, a.dq, dq, half, a.scale);
}

// Transposed. Queries past the last add nothing to a gradient, because their q and d_out are zero.
template <DType TYPE, int SIZE>
DEVICE Sums<Tile<SIZE>::ROWS> weigh_queries(const Attention &a, const Operand<SIZE> &k,
                                            const Tile<SIZE> &tile, int first_query) {
    constexpr int QUERIES = Tile<SIZE>::ROWS;
    const float *log_sum_exp = tile.statistics + lane_col();
    Sums<QUERIES> weights = dot_rows<TYPE, QUERIES>(k, tile.first);
    UNROLLED(j, QUERIES / 8) UNROLLED(i, 4) {
        weights.v[j][i] = exp2f(weights.v[j][i] * (a.scale * LOG2_E) - log_sum_exp[8 * j + i % 2]);
    }
    if (a.causal) {
        UNROLLED(j, QUERIES / 8)
        UNROLLED(i, 4) if (first_query + 8 * j + lane_col() + i % 2 < held_token(a, i / 2)) {
            weights.v[j][i] = 0;
        }
    }
    return weights;
}

template <DType TYPE, int SIZE>
static __global__ __launch_bounds__(BLOCK, 1) void key_gradient_kernel(Attention a) {
    constexpr int QUERIES = Tile<SIZE>::ROWS;
    Operand<SIZE> k = load_held<SIZE>(a, a.k), v = load_held<SIZE>(a, a.v);
    Sums<SIZE> dk = {};
    for_each_query_tile<SIZE>(a, [&](const Tile<SIZE> &tile, int first_query) {
        const float *row_sums = tile.statistics + QUERIES + lane_col();
        Sums<QUERIES> weights = weigh_queries<TYPE>(a, k, tile, first_query);
        Sums<QUERIES> gradient = dot_rows<TYPE, QUERIES>(v, tile.second);
        UNROLLED(j, QUERIES / 8) UNROLLED(i, 4) {
            gradient.v[j][i] = weights.v[j][i] * (gradient.v[j][i] - row_sums[8 * j + i % 2]);
        }
        add_weighted_rows<TYPE>(dk, gradient, tile.first);
    });
    store_held_keys<TYPE>(a, a.dk, dk, a.scale);
}

template <DType TYPE, int SIZE>
static __global__ __launch_bounds__(BLOCK, 1) void value_gradient_kernel(Attention a) {
    Operand<SIZE> k = load_held<SIZE>(a, a.k);
    Sums<SIZE> dv = {};
    for_each_query_tile<SIZE>(a, [&](const Tile<SIZE> &tile, int first_query) {
        add_weighted_rows<TYPE>(dv, weigh_queries<TYPE>(a, k, tile, first_query), tile.second);
    });
    store_held_keys<TYPE>(a, a.dv, dv, 1);
}

static bool launch_heads(Gpu *gpu, unsigned heads, Error *error, void (*kernel)(Attention), Attention a) {
    a.held_heads = heads;
    return launch(gpu, (int64_t)a.batch * heads * a.head_blocks, BLOCK, error, kernel, a);
}

template <DType TYPE, int SIZE> static bool launch_attention(Gpu *gpu, const Attention &a, Error *error) {
    if (!a.d_out.rows)
        return launch_heads(gpu, a.heads, error, attention_kernel<TYPE, SIZE>, a);
    unsigned key_heads = a.heads / a.group;
    return launch_heads(gpu, a.heads, error, query_gradient_kernel<TYPE, SIZE>, a) &&
           (a.repairs_dq || (launch_heads(gpu, key_heads, error, key_gradient_kernel<TYPE, SIZE>, a) &&
                             launch_heads(gpu, key_heads, error, value_gradient_kernel<TYPE, SIZE>, a)));
}

static bool run_attention(Gpu *gpu, const OpCall *call, bool repairs_dq, Error *error) {
    const AttentionParams &params = call->params.attention;
    const Matrix *in = call->in, *out = call->out;
    Attention a = {};
    a.q = in[IN_Q], a.k = in[IN_K], a.v = in[IN_V], a.key_counts = attention_key_counts(call);
    a.batch = (unsigned)params.batch, a.heads = (unsigned)params.heads, a.scale = params.scale;
    a.tokens = (int)attention_tokens(call);
    a.group = (unsigned)attention_group_size(call);
    a.causal = params.causal, a.repairs_dq = repairs_dq;
    a.head_blocks = (unsigned)divide_up(a.tokens, BLOCK_ROWS);
    if (call->kind == OP_ATTENTION) {
        a.out = out[OUT_OUT];
        a.log_sum_exp = out[OUT_LOG_SUM_EXP].rows ? (float *)out[OUT_LOG_SUM_EXP].data : NULL;
    } else {
        a.out = in[IN_OUT], a.d_out = in[IN_D_OUT];
        a.dq = out[OUT_DQ], a.dk = out[OUT_DK], a.dv = out[OUT_DV];
        a.log_sum_exp = (float *)in[IN_LOG_SUM_EXP].data;
        a.row_sums =
            (float *)((char *)call->workspace + fused_attention_layout(&gpu->device.info, call).row_sums);
    }
    bool is_wide = a.q.cols == 128 * params.heads;
    if (a.q.type == DTYPE_F16)
        return (is_wide ? launch_attention<DTYPE_F16, 128> : launch_attention<DTYPE_F16, 64>)(gpu, a, error);
    return (is_wide ? launch_attention<DTYPE_BF16, 128> : launch_attention<DTYPE_BF16, 64>)(gpu, a, error);
}

bool gpu_fused_attention(Gpu *gpu, const OpCall *call, Error *error) {
    return run_attention(gpu, call, false, error);
}

bool gpu_repair_dq(Gpu *gpu, const OpCall *call, Error *error) {
    return run_attention(gpu, call, true, error);
}
