#include "kernels/cuda/self_check.h"

#include "base/memory.h"
#include "kernels/cuda/dispatch.h"
#include "kernels/cuda/fallback.h"
#include "kernels/cuda/totals.h"
#include "kernels/quantized.h"
#include "kernels/reference/reference.h"

#include <assert.h>
#include <math.h>

enum { ARENA_BYTES = 256 * 1024, ALIGNMENT = 256, UNTOUCHED = 0x5a };
enum {
    BATCH = 2,
    TOKENS = 3,
    ROWS = BATCH * TOKENS,
    KEY_HEADS = 2,
    ATTENDED = 11,
    SIDE = 6,
    PIXELS = SIDE * SIDE
};

// The first takes the scalar paths. The others take 16-byte loads, and rows that need several warps.
typedef struct {
    DType type;
    int64_t width, head_size, row_gap;
    Activation activation;
    bool grouped; // as in a language model: grouped key heads, key counts, RoPE on halves, a gated activation
} Variant;

static const Variant variants[] = {{DTYPE_F32, 37, 6, 1, ACTIVATION_GELU_ERF, true},
                                   {DTYPE_F32, 800, 16, 8, ACTIVATION_GELU_TANH, false},
                                   {DTYPE_BF16, 800, 16, 8, ACTIVATION_SILU, true},
                                   {DTYPE_F16, 72, 16, 8, ACTIVATION_TANH, false}};

// A case is built in `expected`, and has the same offsets in the other two arenas.
typedef struct {
    char *expected, *found, *on_device;
    int64_t used_bytes;
    Variant variant;
} Arenas;

static Matrix add_matrix(Arenas *a, DType type, int64_t rows, int64_t cols, int64_t gap, double least) {
    Matrix m = {a->expected + a->used_bytes, type, rows, cols, cols + gap};
    int64_t bytes = round_up(rows * m.stride * dtype_bytes(type) + 1, ALIGNMENT);
    a->used_bytes += bytes;
    assert(a->used_bytes <= ARENA_BYTES);
    memset(m.data, UNTOUCHED, (size_t)bytes);
    uint32_t random = (uint32_t)a->used_bytes;
    for (int64_t i = 0; i < rows * cols; i++) {
        random = random * 1664525 + 1013904223;
        matrix_set(&m, i / cols, i % cols, least + (1 - least) * ldexp(random, -32));
    }
    return m;
}

static Matrix strided(Arenas *a, int64_t rows, int64_t cols) {
    return add_matrix(a, a->variant.type, rows, cols, a->variant.row_gap, -1);
}

static Matrix dense(Arenas *a, int64_t rows, int64_t cols) {
    return add_matrix(a, a->variant.type, rows, cols, 0, -1);
}

static Matrix fp32(Arenas *a, int64_t rows, int64_t cols) {
    return add_matrix(a, DTYPE_F32, rows, cols, 0, -1);
}

static Matrix positive(Arenas *a, int64_t rows, int64_t cols) {
    return add_matrix(a, DTYPE_F32, rows, cols, 0, 0.25);
}

static Matrix indices(Arenas *a, int64_t rows) {
    Matrix m = add_matrix(a, DTYPE_I32, rows, 1, 0, 0);
    for (int64_t r = 0; r < rows; r++)
        matrix_set(&m, r, 0, (double)(rows - 1 - r));
    return m;
}

static Matrix keys(Arenas *a) {
    return add_matrix(a, DTYPE_I32, BATCH, 2, 0, INT32_MIN);
}

static Matrix wide(Arenas *a) {
    return strided(a, ROWS, a->variant.width);
}

static Matrix per_sample(Arenas *a) {
    return fp32(a, BATCH, a->variant.width);
}

static int64_t query_heads(const Arenas *a) {
    return a->variant.grouped ? 2 * KEY_HEADS : KEY_HEADS;
}

static Matrix by_query(Arenas *a) {
    return strided(a, (int64_t)BATCH * ATTENDED, query_heads(a) * a->variant.head_size);
}

static Matrix by_key(Arenas *a) {
    return strided(a, (int64_t)BATCH * ATTENDED, KEY_HEADS * a->variant.head_size);
}

static Matrix key_counts(Arenas *a) {
    if (!a->variant.grouped)
        return (Matrix){0};
    Matrix m = add_matrix(a, DTYPE_I32, BATCH, 1, 0, 0);
    for (int64_t sample = 0; sample < BATCH; sample++)
        matrix_set(&m, sample, 0, (double)(ATTENDED - 2 - 6 * sample));
    return m;
}

static OpCall activation_case(Arenas *a, bool backward) {
    OpCall call = {.params.activation = {a->variant.activation, .halvings = a->variant.grouped ? 2 : 0},
                   .in = {wide(a), backward || a->variant.grouped ? wide(a) : (Matrix){0}},
                   .out = {wide(a)}};
    if (backward && a->variant.grouped)
        call.in[2] = wide(a), call.out[1] = wide(a);
    return call;
}

// Wide enough for several blocks. Only with dropout, in 16 bits, do down and dA have kernels of their own.
static OpCall lora_case(Arenas *a, OpKind kind) {
    enum { COLS = 136, RANK = 8, HIGHER = 24, RANKS = RANK + HIGHER, WIDTH = 2 * COLS };
    LoraParams p = {{{0, COLS, 0, RANK, 1, 0.5F}, {COLS, COLS, RANK, HIGHER, 4, 2}}, 2, .dropout = 0.25F};
    Matrix none = {0}, x = strided(a, ROWS, WIDTH), down = dense(a, ROWS, RANKS);
    Matrix sample_keys = a->variant.type != DTYPE_F32 ? keys(a) : none;
    if (kind == OP_LORA_DOWN)
        return (OpCall){.params.lora = p, .in = {x, dense(a, RANKS, WIDTH), sample_keys}, .out = {down}};
    if (kind == OP_LORA_UP_BACKWARD)
        return (OpCall){.params.lora = p,
                        .in = {x, down, dense(a, COLS, RANK), dense(a, COLS, HIGHER)},
                        .out = {dense(a, ROWS, RANKS), fp32(a, COLS, RANK), fp32(a, COLS, HIGHER)}};
    return (OpCall){.params.lora = p,
                    .in = {x, down, sample_keys.rows ? dense(a, RANKS, WIDTH) : none, sample_keys},
                    .out = {fp32(a, RANKS, WIDTH), sample_keys.rows ? strided(a, ROWS, WIDTH) : none}};
}

// A product with a low-rank term on two of three segments, and margins to fold it into.
static OpCall folded_case(Arenas *a) {
    enum { COLS = 8, OUTPUTS = 3 * COLS, RANK = 8, RANKS = 2 * RANK, MARGIN = 3 * RANK };
    DType type = a->variant.type;
    int64_t width = a->variant.width;
    OpCall call = {.params.gemm = {.transpose_b = true, .alpha = 1},
                   .in = {add_matrix(a, type, ROWS, width, MARGIN, -1),
                          add_matrix(a, type, OUTPUTS, width, MARGIN, -1),
                          dense(a, 1, OUTPUTS), [IN_TERM_LEFT] = dense(a, ROWS, RANKS), dense(a, COLS, RANK),
                          dense(a, COLS, RANK)},
                   .out = {strided(a, ROWS, OUTPUTS)}};
    call.params.lora =
        (LoraParams){{{.cols = COLS, .rank = RANK, .scale = 3}, {2 * COLS, COLS, RANK, RANK, .scale = 0.5F}},
                     2,
                     .margin = MARGIN};
    return call;
}

// The scalar variant has angles for each row, and no norm.
static OpCall rope_case(Arenas *a, bool backward) {
    int64_t size = a->variant.head_size, width = size * (query_heads(a) + KEY_HEADS);
    bool scalar = a->variant.row_gap == 1;
    OpCall call = {.params.rope = {scalar ? 1 : BATCH, size, query_heads(a), 1e-6F, a->variant.grouped},
                   .in = {strided(a, ROWS, width), [3] = fp32(a, scalar ? ROWS : TOKENS, size)},
                   .out = {strided(a, ROWS, width)}};
    if (!scalar)
        call.in[1] = fp32(a, 1, size), call.in[2] = fp32(a, 1, size);
    if (backward)
        call.in[4] = strided(a, ROWS, width);
    return call;
}

static OpCall attention_case(Arenas *a, bool backward) {
    AttentionParams params = {BATCH, query_heads(a), 0.4F, .causal = a->variant.row_gap == 1};
    Matrix log_sum_exp = fp32(a, BATCH * params.heads, ATTENDED);
    if (backward)
        return (OpCall){
            .params.attention = params,
            .in = {by_query(a), by_key(a), by_key(a), by_query(a), log_sum_exp, by_query(a), key_counts(a)},
            .out = {by_query(a), by_key(a), by_key(a)}};
    return (OpCall){
        .params.attention = params,
        .in = {by_query(a), by_key(a), by_key(a), fp32(a, 2 * ATTENDED - 1, params.heads), key_counts(a)},
        .out = {by_query(a), log_sum_exp}};
}

static Matrix codes(Arenas *a, int64_t count) {
    Matrix m = add_matrix(a, DTYPE_U8, 1, count, 0, 0);
    for (int64_t i = 0; i < count; i++)
        matrix_set(&m, 0, i, (double)((i * 37 + a->used_bytes / ALIGNMENT) % 128 + 128));
    return m;
}

static OpCall optimizer_case(Arenas *a, OpKind kind) {
    int64_t width = a->variant.width, count = ROWS * width;
    Matrix settings = positive(a, 1, UPDATE_SETTING_COUNT), norm = positive(a, 1, 1);
    Matrix key = add_matrix(a, DTYPE_I32, 1, 2, 0, INT32_MIN);
    switch (kind) {
    case OP_ADAMW:
        return (OpCall){.in = {settings, norm, key},
                        .out = {dense(a, 1, width), dense(a, 1, width), dense(a, 1, width),
                                positive(a, 1, width), dense(a, 1, width)}};
    case OP_ADAMW8:
        return (OpCall){.in = {settings, norm, key, wide(a)},
                        .out = {wide(a), codes(a, count), codes(a, count),
                                positive(a, 2, divide_up(count, ADAMW8_BLOCK))}};
    case OP_ADAFACTOR:
        return (OpCall){.in = {settings, norm, key, wide(a)},
                        .out = {wide(a), positive(a, 1, ROWS), positive(a, 1, width)}};
    case OP_PRODIGY_ESTIMATE:
        return (OpCall){.params.prodigy = {true, true, 1},
                        .in = {settings, norm, positive(a, 1, width), fp32(a, 1, width)},
                        .out = {positive(a, 1, width), fp32(a, 1, width), positive(a, 1, width),
                                fp32(a, 1, width), positive(a, 1, PRODIGY_SCALAR_COUNT)}};
    case OP_PRODIGY_STEP:
        return (OpCall){
            .in = {settings, positive(a, 1, PRODIGY_SCALAR_COUNT), fp32(a, 1, width), positive(a, 1, width)},
            .out = {fp32(a, 1, width)}};
    case OP_CLIP_VALUES:
        return (OpCall){.in = {settings, norm}, .out = {dense(a, 1, width)}};
    default: // OP_AVERAGE
        return (OpCall){.in = {settings, norm, dense(a, 1, width)}, .out = {fp32(a, 1, width)}};
    }
}

static Matrix quantized_weights(Arenas *a, QuantFormat format, int64_t n, int64_t k) {
    Matrix weights = add_matrix(a, DTYPE_U8, n, quant_row_bytes(format, k), 0, 0);
    for (int64_t r = 0; r < n; r++) {
        for (int64_t i = 0; i < weights.cols; i++) // without the bit that could make a NaN
            quant_row(&weights, r)[i] = (uint8_t)((r * weights.cols + i) * 2654435761 >> 16) & 0xbf;
        for (int64_t i = 0; i < (format == QUANT_NF4 ? quant_groups(k) : 1); i++)
            quant_scales(&weights, format, k, r)[i] = (float)(r + n + i) / 1024;
    }
    return weights;
}

// Each variant has another format. Half run forward, and half backward.
static OpCall quantized_case(Arenas *a, OpKind kind) {
    bool is_wide = a->variant.width > WIDEST_ROTATION, is_fp32 = a->variant.type == DTYPE_F32;
    QuantFormat plain = is_fp32 ? (is_wide ? QUANT_INT8 : QUANT_E5M2) : (is_wide ? QUANT_E4M3 : QUANT_NF4);
    QuantizedParams p = {kind == OP_INT8_GEMM ? QUANT_ROTATED : plain, is_wide == is_fp32,
                         .accumulate = is_wide == is_fp32};
    int64_t n = kind == OP_INT8_GEMM ? QUANT_GROUP : 16, k = is_wide ? WIDEST_ROTATION : QUANT_GROUP;
    Matrix weights = quantized_weights(a, p.format, n, k);
    OpCall call = {.params.quantized = p,
                   .in = {strided(a, ROWS, p.backward ? n : k), weights,
                          p.backward ? (Matrix){0} : dense(a, 1, n),
                          kind == OP_INT8_GEMM ? positive(a, 1, k) : (Matrix){0}},
                   .out = {strided(a, ROWS, p.backward ? k : n)}};
    if (kind == OP_INT8_GEMM && !is_fp32) { // a low-rank term, about as large as the product
        const int rank = 16, cols = (int)call.out[0].cols;
        call.params.lora = (LoraParams){{{.cols = cols, .rank = rank, .scale = 16}}, .count = 1};
        call.in[IN_TERM_LEFT] = dense(a, ROWS, rank);
        call.in[IN_TERM_RIGHT] = p.backward ? dense(a, rank, cols) : dense(a, cols, rank);
    }
    return call;
}

// Forward, a row takes two warps; backward, the weights take four tiles. e4m3 holds x and its scaled values
// exactly. Every side is a multiple of 16, since our kernels go unchecked if cuBLASLt declines the shape.
static OpCall fp8_case(Arenas *a, bool backward) {
    int64_t m = 16, n = backward ? 144 : 16, k = backward ? 144 : 1552;
    Matrix x = strided(a, m, backward ? n : k), weights = quantized_weights(a, QUANT_E4M3, n, k);
    for (int64_t r = 0; r < m; r++)
        for (int64_t c = 0; c < x.cols; c++)
            matrix_set(&x, r, c, ldexp(round(16 * matrix_get(&x, r, c)), -4 - (int)(r % 2)));
    for (int64_t r = 0; r < n; r++)
        *quant_scales(&weights, QUANT_E4M3, k, r) = ldexpf(1, -(int)(r % 3));
    return (OpCall){OP_QUANTIZED_GEMM,
                    {.quantized = {QUANT_E4M3, backward, backward, .in_fp8 = true}},
                    .in = {x, weights, backward ? (Matrix){0} : dense(a, 1, n)},
                    .out = {strided(a, m, backward ? k : n)}};
}

static OpCall case_of(Arenas *a, OpKind kind) {
    int64_t width = a->variant.width, size = a->variant.head_size;
    NormParams norm = {.subtract_mean = a->variant.type == DTYPE_F32, .epsilon = 1e-6F, .scale_offset = 1};
    // Padded on two sides only, which keeps cuDNN out of a run that has no convolution.
    ImageParams image = {SIDE, SIDE, SIDE / 2, SIDE / 2, .stride = 2};
    switch (kind) {
    case OP_GEMM:
        if (a->variant.grouped)
            return folded_case(a);
        return (OpCall){.params.gemm = {.transpose_b = true, .alpha = 0.5F},
                        .in = {wide(a), strided(a, size, width), dense(a, 1, size)},
                        .out = {strided(a, ROWS, size)}};
    case OP_QUANTIZED_GEMM:
    case OP_INT8_GEMM:
        return quantized_case(a, kind);
    case OP_LORA_DOWN:
    case OP_LORA_UP_BACKWARD:
    case OP_LORA_DOWN_BACKWARD:
        return lora_case(a, kind);
    case OP_ZERO:
        return (OpCall){.out = {wide(a)}};
    case OP_GATED_ADD:
        return (OpCall){.in = {wide(a), wide(a), per_sample(a), per_sample(a)}, .out = {wide(a)}};
    case OP_ACTIVATION:
    case OP_ACTIVATION_BACKWARD:
        return activation_case(a, kind == OP_ACTIVATION_BACKWARD);
    case OP_NORM:
        return (OpCall){.params.norm = norm,
                        .in = {wide(a), per_sample(a), per_sample(a), wide(a), per_sample(a)},
                        .out = {wide(a), wide(a)}};
    case OP_NORM_BACKWARD:
        return (OpCall){.params.norm = norm,
                        .in = {wide(a), per_sample(a), wide(a), wide(a), per_sample(a)},
                        .out = {wide(a), wide(a)}};
    case OP_QK_ROPE:
    case OP_QK_ROPE_BACKWARD:
        return rope_case(a, kind == OP_QK_ROPE_BACKWARD);
    case OP_QK_WEIGHT_BACKWARD: {
        OpCall rope = rope_case(a, true);
        return (OpCall){.params = rope.params,
                        .in = {rope.in[0], rope.in[3], rope.in[4]},
                        .out = {fp32(a, 1, size), fp32(a, 1, size)}};
    }
    case OP_COLUMN_SUM:
        return (OpCall){
            .params.accumulate = true, .in = {wide(a), wide(a)}, .out = {strided(a, BATCH, width)}};
    case OP_DROPOUT:
        return (OpCall){.params.dropout = {0.25F, 3}, .in = {wide(a), keys(a)}, .out = {wide(a)}};
    case OP_DORA_NORM:
        return (OpCall){.params.scale = 0.25F,
                        .in = {wide(a), strided(a, ROWS, size), fp32(a, size, ROWS), fp32(a, size, size)},
                        .out = {fp32(a, 1, ROWS), fp32(a, 1, ROWS)}};
    case OP_ATTENTION:
    case OP_ATTENTION_BACKWARD:
        return attention_case(a, kind == OP_ATTENTION_BACKWARD);
    case OP_GATHER:
        return (OpCall){.in = {wide(a), indices(a, ROWS)}, .out = {wide(a)}};
    case OP_CONV:
        return (OpCall){.params.image = image,
                        .in = {dense(a, PIXELS, size), dense(a, size, 9 * size), dense(a, 1, size)},
                        .out = {dense(a, PIXELS / 4, size)}};
    case OP_GROUP_MOMENTS:
        return (OpCall){.params.group_norm.groups = 2,
                        .in = {dense(a, PIXELS, size)},
                        .out = {fp32(a, 1, (int64_t)2 * MOMENT_COUNT)}};
    case OP_GROUP_NORM:
        return (OpCall){.params.group_norm = {.groups = 2, .epsilon = 1e-6F, .silu = true},
                        .in = {dense(a, PIXELS, size), fp32(a, 1, size), fp32(a, 1, size),
                               positive(a, 3, (int64_t)2 * MOMENT_COUNT)},
                        .out = {dense(a, PIXELS, size)}};
    case OP_UPSAMPLE:
        return (OpCall){.params.image = image,
                        .in = {dense(a, PIXELS, size)},
                        .out = {dense(a, (int64_t)4 * PIXELS, size)}};
    case OP_SQUARED_ERROR:
    case OP_SQUARED_ERROR_BACKWARD:
        return (OpCall){.in = {wide(a), fp32(a, ROWS, width), fp32(a, BATCH, 1)},
                        .out = {kind == OP_SQUARED_ERROR ? fp32(a, ROWS, 1) : wide(a)}};
    case OP_GRADIENT_NORM:
        return (OpCall){.in = {dense(a, 1, 11 * width)}, .out = {fp32(a, 1, 1)}};
    case OP_ADAMW:
    case OP_ADAMW8:
    case OP_ADAFACTOR:
    case OP_PRODIGY_ESTIMATE:
    case OP_PRODIGY_STEP:
    case OP_CLIP_VALUES:
    case OP_AVERAGE:
        return optimizer_case(a, kind);
    case OP_LOSS_SCALE:
        return (OpCall){.out = {positive(a, 1, 2), positive(a, 1, LOSS_SCALE_STATE_COUNT)}};
    case OP_KRONECKER:
    case OP_KRONECKER_GRADIENT:
    case OP_COUNT:
        break;
    }
    abort();
}

static Matrix moved(const Arenas *a, Matrix m, char *arena) {
    if (m.rows)
        m.data = arena + ((char *)m.data - a->expected);
    return m;
}

static bool run_on_gpu(Gpu *gpu, const Arenas *a, OpCall call, Error *error) {
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        call.in[i] = moved(a, call.in[i], a->on_device);
    for (int i = 0; i < OP_MAX_OUTPUTS; i++)
        call.out[i] = moved(a, call.out[i], a->on_device);
    call.workspace = a->on_device + a->used_bytes;
    call.workspace_bytes = cuda_workspace_bytes(&gpu->device.info, &call);
    assert(a->used_bytes + call.workspace_bytes <= ARENA_BYTES);
    Device *device = &gpu->device;
    return dispatch_warm_up(device, &call, error) &&
           device->api->upload(device, STREAM_COMPUTE, a->on_device, a->expected, a->used_bytes, error) &&
           dispatch_op(device, &call, error) &&
           device->api->download(device, STREAM_COMPUTE, a->found, a->on_device, a->used_bytes, error) &&
           gpu_synchronize(gpu, error);
}

static double relative_tolerance(OpKind kind, DType type) {
    if (type == DTYPE_BF16 || kind == OP_INT8_GEMM)
        return 2e-2;
    return type == DTYPE_F16 ? 4e-3 : 1e-4;
}

// Values that are close enough are made equal, so that what still differs in the arena is a fault: a wrong
// value, or a write outside the outputs.
static void erase_rounding_errors(const Arenas *a, OpKind kind, const Matrix *expected) {
    Matrix found = moved(a, *expected, a->found);
    double largest = 0;
    for (int64_t r = 0; r < found.rows; r++)
        for (int64_t c = 0; c < found.cols; c++)
            largest = fmax(largest, fabs(matrix_get(expected, r, c)));
    DType rounded =
        op_is_lora(kind) ? a->variant.type : found.type; // dropout's result is, even for fp32 sums
    double slack = found.type == DTYPE_U8 ? 1 : largest * relative_tolerance(kind, rounded);
    for (int64_t r = 0; r < found.rows; r++)
        for (int64_t c = 0; c < found.cols; c++)
            if (fabs(matrix_get(&found, r, c) - matrix_get(expected, r, c)) <= slack)
                matrix_set(&found, r, c, matrix_get(expected, r, c));
}

static void erase_margin(const Arenas *a, Matrix m, int64_t margin) {
    for (int64_t r = 0; r < m.rows; r++) {
        Matrix spare = matrix_part(m, r, 1, m.cols, margin);
        memset(moved(a, spare, a->found).data, UNTOUCHED, (size_t)(margin * dtype_bytes(m.type)));
    }
}

static bool check_call(Gpu *gpu, Arenas *a, OpCall call, Error *error) {
    OpKind kind = call.kind;
    if (!run_on_gpu(gpu, a, call, error))
        return false;
    reference_run(&call);
    for (int i = 0; i < OP_MAX_OUTPUTS; i++)
        erase_rounding_errors(a, kind, &call.out[i]);
    erase_margin(a, call.in[0], call.params.lora.margin);
    erase_margin(a, call.in[1], call.params.lora.margin);
    if (memcmp(a->found, a->expected, (size_t)a->used_bytes) != 0)
        return fail(error,
                    "%s in %s gives wrong values on the %s; update the driver, run make gpu-check and report "
                    "its result, or use --device cpu",
                    op_name(kind), dtype_name(a->variant.type), gpu->device.info.name);
    return true;
}

static bool check_op(Gpu *gpu, Arenas *a, OpKind kind, Error *error) {
    a->used_bytes = 0;
    OpCall call = case_of(a, kind);
    call.kind = kind;
    return check_call(gpu, a, call, error);
}

// Only a fault of the GPU stops the run: fp8 products can be widened instead, and most runs have none.
static bool check_fp8(Gpu *gpu, Arenas *a, bool backward, Error *error) {
    a->used_bytes = 0;
    a->variant = (Variant){DTYPE_BF16, .row_gap = 8};
    if (device_multiplies_fp8(&gpu->device.info) && !check_call(gpu, a, fp8_case(a, backward), error))
        gpu->fp8_is_wrong = true;
    return gpu_synchronize(gpu, error);
}

// Most runs have no int8 product, and a LoRA's ops can do without their own kernels.
static bool check_or_avoid(Gpu *gpu, Arenas *a, OpKind kind, Error *error) {
    if (check_op(gpu, a, kind, error))
        return true;
    if (kind == OP_INT8_GEMM) {
        gpu->int8_is_wrong = true;
        return gpu_synchronize(gpu, error);
    }
    if (!op_is_lora(kind))
        return false;
    gpu->lora_is_wrong = true;
    if (!check_op(gpu, a, kind, error))
        return false;
    gpu_fall_back(gpu, "self-check",
                  "dit's %s kernel gives wrong values on the %s, so cuBLASLt takes a LoRA's thin products, "
                  "which is slower; run make gpu-check and report its result",
                  op_name(kind), gpu->device.info.name);
    return true;
}

static bool check_ops(Gpu *gpu, Arenas *a, bool multiplying, Error *error) {
    for (int v = 0; v < COUNT_OF(variants); v++) {
        a->variant = variants[v];
        if (multiplying && a->variant.type == DTYPE_BF16 && !gpu->device.info.has_bf16)
            continue;
        // A LoKr's ops are cuBLAS's batches, which get their trials only in a run that has them.
        for (OpKind kind = 0; kind < OP_COUNT; kind++)
            if (op_multiplies(kind) == multiplying && !op_is_kronecker(kind) &&
                !check_or_avoid(gpu, a, kind, error))
                return false;
    }
    return true;
}

// These have fast cases, in bf16, that the grouped variant misses.
static bool check_ungrouped(Gpu *gpu, Arenas *a, Error *error) {
    a->variant = (Variant){DTYPE_BF16, 72, 128, 8, ACTIVATION_GELU_TANH, false};
    return check_op(gpu, a, OP_ACTIVATION, error) && check_op(gpu, a, OP_ACTIVATION_BACKWARD, error) &&
           check_op(gpu, a, OP_QK_ROPE, error) && check_op(gpu, a, OP_QK_ROPE_BACKWARD, error);
}

// The element-wise kernels have fast cases only in bf16, so only there can a second try do without them.
static bool check_kernels(Gpu *gpu, Arenas *a, Error *error) {
    if (check_ops(gpu, a, false, error) && check_ungrouped(gpu, a, error))
        return true;
    gpu->general_kernels = true;
    if (a->variant.type != DTYPE_BF16 || !check_ops(gpu, a, false, error) || !check_ungrouped(gpu, a, error))
        return false;
    gpu_fall_back(gpu, "self-check",
                  "an element-wise kernel's fast case gives wrong values on the %s, so slower ones run; run "
                  "make gpu-check and report its result",
                  gpu->device.info.name);
    return true;
}

bool self_check(Gpu *gpu, Error *error) {
    void *on_device = NULL;
    if (!gpu_check(cudaMalloc(&on_device, ARENA_BYTES), "starting", error))
        return false;
    Arenas arenas = {
        .expected = NEW(char, ARENA_BYTES), .found = NEW(char, ARENA_BYTES), .on_device = on_device};
    // Kernels first, since the trial of a product would blame their faults on cuBLAS.
    bool ok = check_kernels(gpu, &arenas, error) && check_ops(gpu, &arenas, true, error) &&
              check_fp8(gpu, &arenas, false, error) && check_fp8(gpu, &arenas, true, error);
    cudaFree(on_device); // waits for any copy that a failure left behind
    free(arenas.expected);
    free(arenas.found);
    return ok || fail_within(error, "GPU self-check");
}
