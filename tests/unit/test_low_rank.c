// Matrices are built from a chosen spectrum, so the least possible error is known (Eckart and Young).
#include "adapters/arithmetic/low_rank.h"
#include "base/memory.h"

#include "tests/unit/support.h"

#include <math.h>

enum { LONG = 400, SHORT = 300 };

static Device *cpu;

// The first rows of the orthonormal DCT-IV matrix, in an order that `step` shuffles.
static Dense basis(int64_t rows, int64_t size, int64_t step) {
    Dense result = dense_new(rows, size);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t col = 0; col < size; col++)
            result.values[row * size + col] =
                (float)(sqrt(2.0 / (double)size) *
                        cos(M_PI / (double)size * ((double)(row * step % size) + 0.5) * ((double)col + 0.5)));
    return result;
}

// The factors of a matrix whose singular values are spectrum(0), spectrum(1), ...
static LowRank with_spectrum(int64_t outputs, int64_t inputs, int64_t count, double (*spectrum)(double)) {
    LowRank factors = {.a = basis(count, inputs, 7), .b_transposed = basis(count, outputs, 11)};
    for (int64_t i = 0; i < count; i++)
        dense_scale(dense_rows(factors.b_transposed, i, 1), spectrum((double)i));
    return factors;
}

static double squares_from(int64_t first, int64_t count, double (*spectrum)(double)) {
    double sum = 0;
    for (int64_t i = first; i < count; i++)
        sum += pow(spectrum((double)i), 2);
    return sum;
}

// In double precision, and without the code under test.
static double squared_error(Dense matrix, const LowRank *nearest) {
    double sum = 0;
    for (int64_t row = 0; row < matrix.rows; row++) {
        for (int64_t col = 0; col < matrix.cols; col++) {
            double difference = matrix.values[row * matrix.cols + col];
            for (int64_t k = 0; k < nearest->a.rows; k++)
                difference -= (double)nearest->b_transposed.values[k * matrix.rows + row] *
                              nearest->a.values[k * matrix.cols + col];
            sum += difference * difference;
        }
    }
    return sum;
}

static double like_noise(double i) {
    return 1 - i / SHORT;
}

static double slow(double i) {
    return pow(i + 1, -0.25);
}

static double harmonic(double i) {
    return 1 / (i + 1);
}

static double geometric(double i) {
    return pow(0.75, i);
}

static double low_step(double i) {
    return i < 32 ? 1.25 : 1;
}

// fp32 cannot show the small values' squares beside the large ones'.
static double spikes_over_noise(double i) {
    return i < 2 ? 3e4 : like_noise(i);
}

static double tiny(double i) {
    return 1e-25 * slow(i);
}

static void dense_matrices_come_within_a_percent_of_the_best(void **state) {
    (void)state;
    double (*const spectra[])(double) = {like_noise,        slow, harmonic, geometric, low_step,
                                         spikes_over_noise, tiny};
    for (int i = 0; i < 2 * COUNT_OF(spectra); i++) {
        double (*spectrum)(double) = spectra[i / 2];
        int64_t rank = i % 4 == 1 ? 3 : 32;
        LowRank factors = with_spectrum(i % 2 ? LONG : SHORT, i % 2 ? SHORT : LONG, SHORT, spectrum), nearest;
        AUTO_DENSE Dense matrix = dense_product(cpu, factors.b_transposed, factors.a, AT_B);
        double total = squares_from(0, SHORT, spectrum), best = squares_from(rank, SHORT, spectrum);
        Error error;
        assert_ok(low_rank_of_dense(cpu, matrix, dense_squared_norm(matrix), rank, &nearest, &error));
        double found = squared_error(matrix, &nearest);
        print_message("spectrum %d, rank %d: %.4f times the least error\n", i / 2, (int)rank,
                      sqrt(found / best));
        assert_int_equal(nearest.a.rows, rank);
        assert_true(sqrt(found / best) < 1.01);
        assert_true(fabs(nearest.lost - found) < 1e-5 * total);
        assert_true(fabs(nearest.kept + nearest.lost - total) < 1e-5 * total);
        low_rank_free(&factors);
        low_rank_free(&nearest);
    }
}

// Each row of both factors is mixed with the earlier ones, so they are far from orthogonal; B A stays the
// same.
static void entangle(LowRank *factors) {
    Dense a = factors->a, b = factors->b_transposed;
    for (int64_t k = 1; k < a.rows; k++) {
        for (int64_t col = 0; col < a.cols; col++)
            a.values[k * a.cols + col] += a.values[(k - 1) * a.cols + col];
        for (int64_t col = 0; col < b.cols; col++)
            b.values[(k - 1) * b.cols + col] -= b.values[k * b.cols + col];
    }
}

static void a_product_is_truncated_exactly(void **state) {
    (void)state;
    enum { RANK = 40, KEPT = 24 };
    double (*const spectra[])(double) = {slow, geometric};
    for (int i = 0; i < COUNT_OF(spectra); i++) {
        LowRank factors = with_spectrum(LONG, SHORT, RANK, spectra[i]), nearest;
        AUTO_DENSE Dense matrix = dense_product(cpu, factors.b_transposed, factors.a, AT_B);
        entangle(&factors);
        Error error;
        assert_ok(low_rank_of_product(cpu, factors.a, factors.b_transposed, KEPT, &nearest, &error));
        double best = squares_from(KEPT, RANK, spectra[i]);
        assert_true(fabs(squared_error(matrix, &nearest) / best - 1) < 1e-3);
        assert_true(fabs(nearest.lost / best - 1) < 1e-3);
        assert_true(fabs(dense_squared_norm(nearest.a) / dense_squared_norm(nearest.b_transposed) - 1) <
                    1e-4);
        low_rank_free(&factors);
        low_rank_free(&nearest);
    }
}

// No rounding error can supply the directions that these lack.
static void a_matrix_of_a_lower_rank_gives_that_rank(void **state) {
    (void)state;
    for (int64_t changed = 0; changed < 3; changed++) {
        AUTO_DENSE Dense matrix = dense_new(LONG, SHORT);
        for (int64_t i = 0; i < changed; i++)
            matrix.values[(17 * i + 5) * SHORT + 3 * i] = (float)i + 1;
        LowRank nearest;
        Error error;
        assert_ok(low_rank_of_dense(cpu, matrix, dense_squared_norm(matrix), 8, &nearest, &error));
        assert_int_equal(nearest.a.rows, changed);
        assert_true(squared_error(matrix, &nearest) < 1e-10);
        low_rank_free(&nearest);
    }
}

static void more_rows_than_columns_leave_a_square_basis(void **state) {
    (void)state;
    enum { ROWS = 50, COLS = 12 };
    AUTO_DENSE Dense hilbert = dense_new(ROWS, COLS);
    for (int row = 0; row < ROWS; row++)
        for (int col = 0; col < COLS; col++)
            hilbert.values[row * COLS + col] = 1.0F / (float)(row + col + 1);
    dense_orthonormalize(cpu, &hilbert);
    assert_int_equal(hilbert.rows, COLS);
    AUTO_DENSE Dense gram = dense_product(cpu, hilbert, hilbert, A_BT);
    for (int i = 0; i < COLS * COLS; i++)
        assert_true(fabsf(gram.values[i] - (float)(i % (COLS + 1) == 0)) < 1e-5);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(dense_matrices_come_within_a_percent_of_the_best),
                                       cmocka_unit_test(a_product_is_truncated_exactly),
                                       cmocka_unit_test(a_matrix_of_a_lower_rank_gives_that_rank),
                                       cmocka_unit_test(more_rows_than_columns_leave_a_square_basis)};
    if (!dense_open_cpu(1, &cpu, &(Error){0}))
        return 1;
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    device_close(cpu);
    return failed;
}
