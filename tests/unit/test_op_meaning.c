// What some ops mean, checked without kernels/reference. tests/ops ties every back end to that.
#include "base/memory.h"
#include "base/random.h"
#include "kernels/device.h"
#include "tests/unit/support.h"

#include <math.h>

static int open_cpu(void **state) {
    Error error;
    return device_open("cpu", 2, (Device **)state, &error) ? 0 : -1;
}

static int close_cpu(void **state) {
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
        cmocka_unit_test(dora_norm_is_that_of_the_merged_weight),
        cmocka_unit_test(dropout_is_independent_across_all_that_it_counts),
        cmocka_unit_test(dropout_of_a_sample_ignores_its_batch),
    };
    return cmocka_run_group_tests(tests, open_cpu, close_cpu);
}
