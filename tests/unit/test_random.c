#include "base/memory.h"
#include "base/random.h"

#include "tests/unit/support.h"

#include <math.h>

// Random123's known answers for philox4x32-10. The second shows where each field lies in counter and key.
static void bits_are_philox(void **state) {
    (void)state;
    Random zero = random_stream(0, RANDOM_ORDER, 0);
    assert_int_equal(random_bits(&zero), 0xe169c58d6627e8d5);
    Random pi = random_stream(0x299f31d0a4093822, (RandomPurpose)0x85, 0x0370734413198a2e);
    pi.block = 0xa308d3243f6a88;
    assert_int_equal(random_bits(&pi), 0x94fdccebd16cfe09);
}

static void normals_are_box_muller(void **state) {
    (void)state;
    Random random = random_stream(3, RANDOM_NOISE, 5);
    for (int i = 0; i < 20000; i++) {
        Random for_bits = random, for_one = random;
        uint64_t bits = random_bits(&for_bits);
        float values[2];
        random_fill_normal(&random, values, 2);
        float uniform = ((float)((uint32_t)bits >> 1) + 0.5f) * 0x1p-31f;
        double radius = sqrt(-2 * log((double)uniform)), angle = (int32_t)(bits >> 32) * M_PI * 0x1p-32;
        assert_true(fabs(values[0] - radius * cos(angle) * (bits >> 32 & 1 ? -1 : 1)) < 3e-6);
        assert_true(fabs(values[1] - radius * sin(angle)) < 3e-6);
        assert_true(random_normal(&for_one) == values[0]);
    }
}

static int compare_floats(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static double normal_law(double x) {
    return erfc(-x / M_SQRT2) / 2;
}

static double uniform_law(double x) {
    return (x + 2) / 5;
}

// Kolmogorov-Smirnov, at the 0.1% level.
static void assert_follows(float *values, int count, double (*law)(double)) {
    qsort(values, (size_t)count, sizeof *values, compare_floats);
    for (int i = 0; i < count; i++)
        assert_true(fabs(law(values[i]) - (i + 0.5) / count) < 1.95 / sqrt(count));
}

static void values_follow_their_laws(void **state) {
    (void)state;
    enum { COUNT = 100003 };
    float *values = NEW(float, COUNT);
    Random random = random_stream(42, RANDOM_NOISE, 0);
    random_fill_normal(&random, values, COUNT);
    for (int lag = 1; lag <= 4; lag++) {
        double sum = 0;
        for (int i = lag; i < COUNT; i++)
            sum += values[i] * values[i - lag];
        assert_true(fabs(sum) < 4 * sqrt(COUNT));
    }
    assert_follows(values, COUNT, normal_law);
    random_fill_uniform(&random, values, COUNT, -2, 3);
    assert_follows(values, COUNT, uniform_law);
    for (int i = 0; i < COUNT; i++)
        values[i] = (float)(5 * random_uniform(&random) - 2);
    assert_follows(values, COUNT, uniform_law);
    free(values);
}

static void a_fill_in_parts_equals_one_fill(void **state) {
    (void)state;
    float whole[1001], parts[1001];
    Random first = random_stream(1, RANDOM_LATENT_DRAW, 9), second = first;
    random_fill_normal(&first, whole, 1001);
    random_fill_normal(&second, parts, 320);
    random_fill_normal(&second, parts + 320, 681);
    assert_memory_equal(whole, parts, sizeof whole);
}

static void every_order_is_as_likely(void **state) {
    (void)state;
    int seen[9] = {0};
    for (int i = 0; i < 60000; i++) {
        int64_t items[] = {0, 1, 2};
        Random random = random_stream(7, RANDOM_ORDER, (uint64_t)i);
        random_shuffle(&random, items, 3);
        seen[3 * items[0] + items[1]]++;
    }
    for (int i = 0; i < 9; i++)
        assert_true(i % 4 == 0 ? seen[i] == 0 : abs(seen[i] - 10000) < 400);
}

static void large_limits_have_no_bias(void **state) {
    (void)state;
    // A plain remainder would put three quarters of the values in the lower two thirds.
    int64_t third = (int64_t)1 << 61;
    Random random = random_stream(7, RANDOM_CAPTION_CHOICE, 0);
    int low = 0;
    for (int i = 0; i < 9000; i++)
        low += random_below(&random, 3 * third) < 2 * third;
    assert_in_range(low, 5800, 6200);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bits_are_philox),          cmocka_unit_test(normals_are_box_muller),
        cmocka_unit_test(values_follow_their_laws), cmocka_unit_test(a_fill_in_parts_equals_one_fill),
        cmocka_unit_test(every_order_is_as_likely), cmocka_unit_test(large_limits_have_no_bias)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
