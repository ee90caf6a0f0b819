#include "adapters/arithmetic/low_rank.h"

#include "base/memory.h"
#include "base/random.h"

#include <float.h>
#include <math.h>

void low_rank_free(LowRank *factors) {
    dense_free(&factors->a);
    dense_free(&factors->b_transposed);
}

// For the matrix left^T core right, where the rows of `left` and of `right` are orthonormal.
static bool truncate_core(Device *cpu, Dense left, Dense core, Dense right, int64_t rank, LowRank *nearest,
                          Error *error) {
    *nearest = (LowRank){0};
    int64_t count = min_i64(core.rows, core.cols);
    AUTO_FREE double *singular = NEW(double, count);
    AUTO_DENSE Dense u = {0}, vt = {0};
    if (!dense_svd(core, singular, &u, &vt, error))
        return false;
    rank = min_i64(rank, count);
    while (rank && singular[rank - 1] <= FLT_EPSILON * singular[0])
        rank--;
    AUTO_DENSE Dense ut = dense_transposed(u);
    for (int64_t i = 0; i < count; i++) {
        *(i < rank ? &nearest->kept : &nearest->lost) += singular[i] * singular[i];
        dense_scale(dense_rows(ut, i, 1), sqrt(singular[i]));
        dense_scale(dense_rows(vt, i, 1), sqrt(singular[i]));
    }
    nearest->a = dense_product(cpu, dense_rows(vt, 0, rank), right, A_B);
    nearest->b_transposed = dense_product(cpu, dense_rows(ut, 0, rank), left, A_B);
    return true;
}

bool low_rank_of_product(Device *cpu, Dense a, Dense b_transposed, int64_t rank, LowRank *nearest,
                         Error *error) {
    AUTO_DENSE Dense left = dense_copy(b_transposed), right = dense_copy(a);
    dense_orthonormalize(cpu, &left);
    dense_orthonormalize(cpu, &right);
    // B A = left^T (left B) (A right^T) right
    AUTO_DENSE Dense small_b = dense_product(cpu, left, b_transposed, A_BT),
                     small_a = dense_product(cpu, a, right, A_BT),
                     core = dense_product(cpu, small_b, small_a, A_B);
    return truncate_core(cpu, left, core, right, rank, nearest, error);
}

// The subspace is larger than the rank, so that the last wanted directions converge too.
static int64_t subspace_size(Dense matrix, int64_t rank) {
    enum { SPARE = 8, SIMD_LANES = 16 };
    return min_i64(round_up(rank + rank / 8 + SPARE, SIMD_LANES), min_i64(matrix.rows, matrix.cols));
}

// Whether further iterations would lower the squared error by under 0.5%. Even for a flat spectrum, which is
// the slowest case, what is left to gain after n iterations is at most about n times the last gain.
static bool has_converged(const double *singular, const double *before, int64_t count, int64_t rank,
                          double squared_norm, int iterations) {
    static const double tolerance = 0.005, rounding = 4e-6;
    double kept = 0, spare = 0, gain = 0;
    for (int64_t i = 0; i < count; i++) {
        double square = singular[i] * singular[i], growth = square - before[i] * before[i];
        *(i < rank ? &kept : &spare) += square;
        // The rounding of a large value must not hide the growth of the small ones.
        gain += i < rank && growth > rounding * square ? growth : 0;
    }
    double lost = fmax(squared_norm * (1 - rounding) - kept, spare);
    return gain * iterations <= tolerance * lost + FLT_EPSILON * FLT_EPSILON * squared_norm;
}

bool low_rank_of_dense(Device *cpu, Dense matrix, double squared_norm, int64_t rank, LowRank *nearest,
                       Error *error) {
    enum { MOST_ITERATIONS = 50 };
    *nearest = (LowRank){0};
    int64_t size = subspace_size(matrix, rank);
    bool spans_all = size == min_i64(matrix.rows, matrix.cols);
    AUTO_DENSE Dense left = {0}, core = {0}, right = dense_new(size, matrix.cols);
    Random random = random_stream(0, RANDOM_ADAPTER_INIT, 0);
    random_fill_uniform(&random, right.values, size * matrix.cols, -1, 1);
    if (spans_all)
        dense_orthonormalize(cpu, &right);
    AUTO_FREE double *singular = NEW(double, size), *before = NEW(double, size);
    for (int iterations = 1; iterations <= MOST_ITERATIONS; iterations++) {
        // left = orth(right M^T); right = orth(left M); core = left M right^T
        dense_free(&left);
        left = dense_product(cpu, right, matrix, A_BT);
        dense_orthonormalize(cpu, &left);
        AUTO_DENSE Dense projected = dense_product(cpu, left, matrix, A_B);
        dense_free(&right);
        right = dense_copy(projected);
        dense_orthonormalize(cpu, &right);
        dense_free(&core);
        core = dense_product(cpu, projected, right, A_BT);
        memcpy(before, singular, (size_t)size * sizeof *before);
        if (!dense_svd(core, singular, NULL, NULL, error))
            return false;
        if (iterations > 1 &&
            has_converged(singular, before, min_i64(core.rows, core.cols), rank, squared_norm, iterations))
            break;
    }
    if (!truncate_core(cpu, left, core, right, rank, nearest, error))
        return false;
    // What lies outside the subspace is lost too. Below fp32's rounding, the subtraction cannot tell.
    double outside = squared_norm - nearest->kept - nearest->lost;
    nearest->lost += !spans_all && outside > 16 * FLT_EPSILON * squared_norm ? outside : 0;
    return true;
}
