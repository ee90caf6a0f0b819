// What some ops mean, checked against values that kernels/reference did not give. tests/ops ties every back
// end to that.
#include "base/memory.h"
#include "base/random.h"
#include "kernels/device.h"
#include "tests/unit/support.h"

#include <math.h>

static int open_cpu(void **state) {
    Error error;
    return device_open("cpu", 2, (Device **)state, &error) ? 0 : -1;
}

static int open_reference(void **state) {
    Error error;
    return device_open("reference", 1, (Device **)state, &error) ? 0 : -1;
}

static int close_device(void **state) {
    device_close(*state);
    return 0;
}

static Matrix floats(float *data, int64_t rows, int64_t cols) {
    return (Matrix){data, DTYPE_F32, rows, cols, cols};
}

static void run(Device *device, OpCall call) {
    Error error;
    call.workspace_bytes = op_workspace_bytes(&device->info, &call);
    assert_ok(device->api->allocate(device, call.workspace_bytes, &call.workspace, &error));
    assert_ok(device->ops[call.kind](device, &call, &error));
    device->api->release(device, call.workspace);
}

static void exact_gelu_is_torchs(void **state) {
    // From torch.nn.functional.gelu in fp64.
    float x[] = {-3, -1, 0.5f, 2}, y[COUNT_OF(x)] = {0};
    const double expected[] = {-0.004049694, -0.158655254, 0.345731231, 1.954499736};
    run(*state, (OpCall){OP_ACTIVATION,
                         {.activation.function = ACTIVATION_GELU_ERF},
                         .in = {floats(x, 1, COUNT_OF(x))},
                         .out = {floats(y, 1, COUNT_OF(x))}});
    for (int i = 0; i < COUNT_OF(x); i++)
        assert_true(fabs(y[i] - expected[i]) < 1e-6);
}

// Element i is sin(frequency * (i + 1)).
static Matrix wave(float *data, int64_t rows, int64_t cols, double frequency) {
    for (int64_t i = 0; i < rows * cols; i++)
        data[i] = (float)sin(frequency * (double)(i + 1));
    return floats(data, rows, cols);
}

static void assert_near(const float *found, const double *expected, int count) {
    for (int i = 0; i < count; i++)
        if (!(fabs(found[i] - expected[i]) < 1e-5))
            fail_msg("element %d is %g, not %g", i, found[i], expected[i]);
}

static void tanh_keeps_its_precision_near_zero(void **state) {
    float x[] = {-9, -0.26f, -0.24f, -1e-3f, 1e-20f, 0.1f, 0.9f, 100}, y[COUNT_OF(x)] = {0};
    run(*state, (OpCall){OP_ACTIVATION,
                         {.activation.function = ACTIVATION_TANH},
                         .in = {floats(x, 1, COUNT_OF(x))},
                         .out = {floats(y, 1, COUNT_OF(x))}});
    for (int i = 0; i < COUNT_OF(x); i++)
        assert_true(fabs(y[i] / tanh((double)x[i]) - 1) < 5e-6);
}

static void halved_swiglu_is_torchs(void **state) {
    // From torch.nn.functional.silu(gate) * up / 4 in fp64, and its autograd.
    const double expected[] = {0.112328, 0.079514, -0.049651, -0.021638,  // y
                               0.057477, 0.131977, 0.036490,  0.009179,   // d_gate
                               0.067901, 0.057882, -0.053611, -0.064567}; // d_up
    float in[3][4], found[12] = {0};
    Matrix gate = wave(in[0], 1, 4, 1.3), up = wave(in[1], 1, 4, 0.7), dy = wave(in[2], 1, 4, 0.4);
    OpParams params = {.activation = {ACTIVATION_SILU, 2}};
    run(*state, (OpCall){OP_ACTIVATION, params, .in = {gate, up}, .out = {floats(found, 1, 4)}});
    run(*state, (OpCall){OP_ACTIVATION_BACKWARD, params, .in = {gate, dy, up},
                         .out = {floats(found + 4, 1, 4), floats(found + 8, 1, 4)}});
    assert_near(found, expected, COUNT_OF(expected));
}

static void rope_on_halves_is_transformers(void **state) {
    // From Qwen3RMSNorm and apply_rotary_pos_emb, for two heads of q and one of k.
    const double expected[] = {-0.722989, 0.769638,  0.862314,  0.706089, 0.929697, -0.548215,
                               -0.813573, -1.050950, -0.476267, 0.988741, 0.327213, -0.235512};
    float x[12], weights[2][4], angles[] = {cosf(1), sinf(1), cosf(0.3f), sinf(0.3f)}, found[12] = {0};
    RopeParams params = {
        .batch = 1, .head_size = 4, .query_heads = 2, .epsilon = 1e-6f, .pairs_halves = true};
    run(*state, (OpCall){OP_QK_ROPE,
                         {.rope = params},
                         .in = {wave(x, 1, 12, 0.7), wave(weights[0], 1, 4, 0.4), wave(weights[1], 1, 4, 0.9),
                                floats(angles, 1, 4)},
                         .out = {floats(found, 1, 12)}});
    assert_near(found, expected, COUNT_OF(expected));
}

static void grouped_attention_with_key_counts_is_torchs(void **state) {
    // From scaled_dot_product_attention in fp64, with enable_gqa and a mask, and its autograd.
    static const double expected_out[] = {-0.381419, -0.512441, 0.132109,  0.112796,  -0.201359, -0.384487,
                                          -0.733311, -0.557969, -0.104797, -0.386643, 0.136673,  0.131794,
                                          0.151914,  -0.209362, -0.688847, -0.731983, 0.176477,  -0.112490,
                                          0.125032,  0.136762,  0.294963,  0.145393,  -0.404216, -0.692460};
    static const double expected_dq[] = {-0.395043, -0.183443, -0.025129, -0.032315, 0.110561,  0.195856,
                                         0.129088,  -0.485379, 0.348746,  -0.171518, 0.036040,  0.003937,
                                         -0.374828, -0.305853, 0.279200,  0.377384,  0.044924,  0.451589,
                                         -0.015330, 0.027850,  0.140174,  -0.132062, -0.622762, -0.097853};
    static const double expected_dk[] = {1.066929,  0.567756,  0.004141, -0.012905, -1.066929, -0.567756,
                                         -0.113699, -0.090650, 0,        0,         0.109557,  0.103555};
    static const double expected_dv[] = {-0.330341, -0.053103, -0.064137, -0.144537, 0.372032, -0.080395,
                                         -0.214798, -0.238287, 0,         0,         0.466029, 0.195684};
    // Two samples of three tokens. q has four heads of one feature, and k has two.
    float in[4][24], out[24] = {0}, sums[24], dq[24] = {0}, dk[12] = {0}, dv[12] = {0};
    Matrix q = wave(in[0], 6, 4, 0.7), k = wave(in[1], 6, 2, 0.4), v = wave(in[2], 6, 2, 0.9);
    Matrix result = floats(out, 6, 4), log_sum_exp = floats(sums, 8, 3);
    Matrix key_counts = {(int32_t[]){2, 3}, DTYPE_I32, 2, 1, 1};
    OpParams params = {.attention = {.batch = 2, .heads = 4, .scale = 2}};
    run(*state,
        (OpCall){OP_ATTENTION, params, .in = {q, k, v, [4] = key_counts}, .out = {result, log_sum_exp}});
    run(*state, (OpCall){OP_ATTENTION_BACKWARD, params,
                         .in = {q, k, v, result, log_sum_exp, wave(in[3], 6, 4, 1.3), key_counts},
                         .out = {floats(dq, 6, 4), floats(dk, 6, 2), floats(dv, 6, 2)}});
    assert_near(out, expected_out, COUNT_OF(out));
    assert_near(dq, expected_dq, COUNT_OF(dq));
    assert_near(dk, expected_dk, COUNT_OF(dk));
    assert_near(dv, expected_dv, COUNT_OF(dv));
}

static void grouped_heads_save_bytes_and_no_flops(void **state) {
    (void)state;
    // Two samples of ten tokens. q has four heads of eight features, and k has one.
    Matrix q = floats(NULL, 20, 32), k = floats(NULL, 20, 8), log_sum_exp = floats(NULL, 8, 10);
    OpParams params = {.attention = {.batch = 2, .heads = 4}};
    OpCall forward = {OP_ATTENTION, params, .in = {q, k, k}, .out = {q}};
    OpCall backward = {OP_ATTENTION_BACKWARD, params, .in = {q, k, k, q, log_sum_exp, q}, .out = {q, k, k}};
    const double product = 2.0 * 2 * 4 * 10 * 10 * 8;
    assert_true(op_flops(&forward) == 2 * product && op_flops(&backward) == 4 * product);
    assert_int_equal(op_bytes(&forward), 4 * 20 * (2 * 32 + 2 * 8));
}

static void dora_norm_is_that_of_the_merged_weight(void **state) {
    enum { ROWS = 5, COLS = 40, RANK = 3 };
    float w[ROWS][COLS], a[RANK][COLS], b[ROWS][RANK], wa[RANK][ROWS], gram[RANK][RANK], norm[ROWS] = {0};
    const float scale = 0.7f;
    Random random = random_stream(1, RANDOM_NOISE, 0);
    Matrix weight = floats((float *)w, ROWS, COLS), down = floats((float *)a, RANK, COLS),
           up = floats((float *)b, ROWS, RANK);
    Matrix projected = floats((float *)wa, RANK, ROWS), products = floats((float *)gram, RANK, RANK);
    random_fill_normal(&random, weight.data, weight.rows * weight.cols);
    random_fill_normal(&random, down.data, down.rows * down.cols);
    random_fill_normal(&random, up.data, up.rows * up.cols);
    OpParams transposed = {.gemm = {.transpose_b = true, .alpha = 1}};
    run(*state, (OpCall){OP_GEMM, transposed, .in = {down, weight}, .out = {projected}});
    run(*state, (OpCall){OP_GEMM, transposed, .in = {down, down}, .out = {products}});
    run(*state, (OpCall){OP_DORA_NORM,
                         {.scale = scale},
                         .in = {weight, up, projected, products},
                         .out = {floats(norm, 1, ROWS)}});
    for (int r = 0; r < ROWS; r++) {
        double square = 0;
        for (int c = 0; c < COLS; c++) {
            double merged = w[r][c];
            for (int j = 0; j < RANK; j++)
                merged += (double)scale * b[r][j] * a[j][c];
            square += merged * merged;
        }
        assert_true(fabs(norm[r] / sqrt(square) - 1) < 1e-5);
    }
}

enum { TOKENS = 256, WIDTH = 512, ELEMENTS = TOKENS * WIDTH };
static const float probability = 0.25f;

// What dropout makes of ones.
static float *mask_of(Device *device, const uint64_t *keys, int64_t batch, uint32_t layer) {
    float *mask = NEW(float, batch *ELEMENTS);
    for (int64_t i = 0; i < batch * ELEMENTS; i++)
        mask[i] = 1;
    Matrix x = floats(mask, batch * TOKENS, WIDTH), key_halves = {(void *)keys, DTYPE_I32, batch, 2, 2};
    run(device, (OpCall){OP_DROPOUT, {.dropout = {probability, layer}}, .in = {x, key_halves}, .out = {x}});
    return mask;
}

// Within five standard deviations.
static void assert_dropped_together(const float *a, const float *b, int64_t count, double chance) {
    double both = 0;
    for (int64_t i = 0; i < count; i++)
        both += a[i] == 0 && b[i] == 0;
    assert_true(fabs(both - (double)count * chance) < 5 * sqrt((double)count * chance * (1 - chance)));
}

static void dropout_is_independent_across_all_that_it_counts(void **state) {
    const double twice = (double)probability * probability;
    float *mask = mask_of(*state, &(uint64_t){0}, 1, 0);
    assert_dropped_together(mask, mask, ELEMENTS, probability);
    for (int i = 0; i < ELEMENTS; i++)
        assert_true(mask[i] == 0 || mask[i] == 1 / (1 - probability));
    const int distances[] = {1, 2, 16, 256, WIDTH - 1, WIDTH, WIDTH + 1};
    for (int i = 0; i < COUNT_OF(distances); i++)
        assert_dropped_together(mask, mask + distances[i], ELEMENTS - distances[i], twice);
    float *others[] = {mask_of(*state, &(uint64_t){1}, 1, 0), mask_of(*state, &(uint64_t){1ULL << 32}, 1, 0),
                       mask_of(*state, &(uint64_t){0}, 1, 1)};
    for (int i = 0; i < COUNT_OF(others); i++) {
        assert_dropped_together(mask, others[i], ELEMENTS, twice);
        assert_dropped_together(mask + WIDTH, others[i], ELEMENTS - WIDTH, twice);
        free(others[i]);
    }
    free(mask);
}

static void dropout_of_a_sample_ignores_its_batch(void **state) {
    const uint64_t keys[] = {7, 8, 9};
    float *together = mask_of(*state, keys, COUNT_OF(keys), 5);
    for (int sample = 0; sample < COUNT_OF(keys); sample++) {
        float *alone = mask_of(*state, &keys[sample], 1, 5);
        for (int64_t token = 0; token < TOKENS; token++)
            assert_memory_equal(alone + token * WIDTH, together + (token * COUNT_OF(keys) + sample) * WIDTH,
                                WIDTH * sizeof(float));
        free(alone);
    }
    free(together);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exact_gelu_is_torchs),
        cmocka_unit_test(tanh_keeps_its_precision_near_zero),
        cmocka_unit_test(halved_swiglu_is_torchs),
        cmocka_unit_test(rope_on_halves_is_transformers),
        cmocka_unit_test(grouped_attention_with_key_counts_is_torchs),
        cmocka_unit_test(grouped_heads_save_bytes_and_no_flops),
        cmocka_unit_test(dora_norm_is_that_of_the_merged_weight),
        cmocka_unit_test(dropout_is_independent_across_all_that_it_counts),
        cmocka_unit_test(dropout_of_a_sample_ignores_its_batch),
    };
    return cmocka_run_group_tests_name("cpu", tests, open_cpu, close_device) +
           cmocka_run_group_tests_name("reference", tests, open_reference, close_device);
}
