// The ways in which the CPU back end divides large ops, which the shapes of test-ops are too small to reach.
// Every number of threads must give the same bits, and the reference's values.
#include "base/memory.h"
#include "base/random.h"
#include "kernels/device.h"
#include "kernels/reference/reference.h"
#include "tests/unit/support.h"

#include <math.h>

static int64_t bytes_of(const Matrix *m) {
    return m->rows * m->stride * dtype_bytes(m->type);
}

static Matrix blank(DType type, int64_t rows, int64_t cols) {
    return (Matrix){NEW(char, rows *cols *dtype_bytes(type)), type, rows, cols, cols};
}

static Matrix noise(DType type, int64_t rows, int64_t cols) {
    static uint64_t position;
    Random random = random_stream(1, RANDOM_ADAPTER_INIT, position++);
    Matrix values = blank(DTYPE_F32, rows, cols), m = blank(type, rows, cols);
    random_fill_normal(&random, values.data, rows * cols);
    dtype_convert(m.data, type, values.data, DTYPE_F32, rows * cols);
    free(values.data);
    return m;
}

static void free_matrices(Matrix *matrices, int count) {
    for (int i = 0; i < count; i++)
        free(matrices[i].data);
}

// Returns the call with outputs of its own. They and the workspace start as NaN.
static OpCall run_on(int threads, OpCall call) {
    Device *device;
    Error error;
    assert_ok(device_open("cpu", threads, &device, &error));
    call.workspace_bytes = op_workspace_bytes(&device->info, &call);
    assert_ok(device->api->allocate(device, call.workspace_bytes, &call.workspace, &error));
    memset(call.workspace, 0xff, (size_t)call.workspace_bytes);
    for (Matrix *out = call.out; out->rows; out++) {
        *out = blank(out->type, out->rows, out->cols);
        memset(out->data, 0xff, (size_t)bytes_of(out));
    }
    assert_ok(device->ops[call.kind](device, &call, &error));
    device->api->release(device, call.workspace);
    device_close(device);
    return call;
}

// The outputs are fp32. It frees the operands.
static void check_call(OpCall call, double tolerance) {
    reference_run(&call);
    OpCall alone = run_on(1, call);
    for (int i = 0; call.out[i].rows; i++) {
        const float *expected = call.out[i].data, *actual = alone.out[i].data;
        for (int64_t j = 0; j < call.out[i].rows * call.out[i].cols; j++)
            assert_true(fabsf(actual[j] - expected[j]) <= tolerance);
    }
    static const int teams[] = {2, 3, 16};
    for (int t = 0; t < COUNT_OF(teams); t++) {
        OpCall shared = run_on(teams[t], call);
        for (int i = 0; call.out[i].rows; i++)
            assert_memory_equal(shared.out[i].data, alone.out[i].data, (size_t)bytes_of(&call.out[i]));
        free_matrices(shared.out, OP_MAX_OUTPUTS);
    }
    free_matrices(alone.out, OP_MAX_OUTPUTS);
    free_matrices(call.out, OP_MAX_OUTPUTS);
    free_matrices(call.in, OP_MAX_INPUTS);
}

static void check_attention_backward(int64_t tokens, int64_t batch, int64_t heads, int64_t key_heads,
                                     const int32_t *key_counts) {
    enum { SIZE = 2 };
    int64_t rows = tokens * batch;
    OpParams params = {.attention = {batch, heads, 1, false}};
    Matrix q = noise(DTYPE_F32, rows, heads * SIZE), k = noise(DTYPE_F32, rows, key_heads * SIZE);
    Matrix v = noise(DTYPE_F32, rows, k.cols), counts = blank(DTYPE_I32, batch, 1);
    memcpy(counts.data, key_counts, (size_t)bytes_of(&counts));
    OpCall forward = run_on(1, (OpCall){OP_ATTENTION, params, .in = {q, k, v, {0}, counts},
                                        .out = {q, {NULL, DTYPE_F32, batch * heads, tokens, tokens}}});
    check_call(
        (OpCall){OP_ATTENTION_BACKWARD, params,
                 .in = {q, k, v, forward.out[0], forward.out[1], noise(DTYPE_F32, rows, q.cols), counts},
                 .out = {blank(DTYPE_F32, rows, q.cols), blank(DTYPE_F32, rows, k.cols),
                         blank(DTYPE_F32, rows, k.cols)}},
        1e-4);
}

// Sixteen blocks of keys, in eight ranges: two are whole, one is cut short, and the rest are masked.
static void sums_ranges_of_several_blocks(void **state) {
    (void)state;
    check_attention_backward(2890, 1, 1, 1, (const int32_t[]){1000});
}

// Five groups of two heads, with three ranges each.
static void takes_groups_in_waves(void **state) {
    (void)state;
    check_attention_backward(390, 5, 2, 1, (const int32_t[]){390, 1, 144, 145, 300});
}

// Several blocks of the depth and several strips, with segments that cross them and leave a gap.
static void adds_the_term_across_strips_and_tiles(void **state) {
    (void)state;
    enum { ROWS = 401, COLS = 300, DEPTH = 1030 };
    LoraParams lora = {{{0, 150, 0, .rank = 16, .scale = 0.7f}, {170, 130, 16, .rank = 5, .scale = 2}},
                       .count = 2};
    OpCall call = {
        OP_GEMM,
        {.gemm = {.transpose_b = true, .alpha = 1}, .lora = lora},
        .in = {noise(DTYPE_BF16, ROWS, DEPTH), noise(DTYPE_BF16, COLS, DEPTH), noise(DTYPE_F32, 1, COLS)},
        .out = {blank(DTYPE_F32, ROWS, COLS)}};
    call.in[IN_TERM_LEFT] = noise(DTYPE_BF16, ROWS, 21);
    for (int i = 0; i < lora.count; i++)
        call.in[IN_TERM_RIGHT + i] = noise(DTYPE_BF16, lora.segments[i].cols, lora.segments[i].rank);
    check_call(call, 1e-3);
}

int main(void) {
    setenv("DIT_CPU", "bf16", 1); // oneDNN's bits depend on the number of threads
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sums_ranges_of_several_blocks),
        cmocka_unit_test(takes_groups_in_waves),
        cmocka_unit_test(adds_the_term_across_strips_and_tiles),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
