#include "adapters/arithmetic/dense.h"

#include "base/memory.h"

#include <dlfcn.h>
#include <lapacke.h>
#include <math.h>

// The system's LAPACK may be OpenBLAS with a thread pool of its own. Its idle threads would spin on the cores
// that the products need.
static void limit_lapack_threads(void) {
    enum { OPENBLAS_OWN_THREADS = 1 }; // its OpenMP build shares ours
    int (*get_parallel)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "openblas_get_parallel");
    void (*set_threads)(int) = (void (*)(int))dlsym(RTLD_DEFAULT, "openblas_set_num_threads");
    if (get_parallel && set_threads && get_parallel() == OPENBLAS_OWN_THREADS)
        set_threads(1);
}

bool dense_open_cpu(int threads, Device **cpu, Error *error) {
    limit_lapack_threads();
    return device_open("cpu", threads, cpu, error);
}

Dense dense_new(int64_t rows, int64_t cols) {
    return (Dense){rows, cols, NEW(float, (rows * cols))};
}

void dense_free(Dense *matrix) {
    free(matrix->values);
    *matrix = (Dense){0};
}

Dense dense_copy(Dense matrix) {
    Dense copy = dense_new(matrix.rows, matrix.cols);
    memcpy(copy.values, matrix.values, (size_t)(matrix.rows * matrix.cols) * sizeof(float));
    return copy;
}

Dense dense_transposed(Dense matrix) {
    Dense result = dense_new(matrix.cols, matrix.rows);
    for (int64_t row = 0; row < result.rows; row++)
        for (int64_t col = 0; col < result.cols; col++)
            result.values[row * result.cols + col] = matrix.values[col * matrix.cols + row];
    return result;
}

double dense_squared_norm(Dense matrix) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < matrix.rows * matrix.cols; i++)
        sum += (double)matrix.values[i] * matrix.values[i];
    return sum;
}

void dense_scale(Dense matrix, double factor) {
#pragma omp simd
    for (int64_t i = 0; i < matrix.rows * matrix.cols; i++)
        matrix.values[i] = (float)(matrix.values[i] * factor);
}

static Matrix operand(Dense matrix) {
    return (Matrix){matrix.values, DTYPE_F32, matrix.rows, matrix.cols, matrix.cols};
}

void dense_add_product(Device *cpu, Dense sum, Dense a, Dense b, ProductForm form) {
    enum { ALIGNMENT = 256 };
    if (!sum.rows || !sum.cols || !a.rows || !a.cols)
        return;
    OpCall call = {
        OP_GEMM,
        {.gemm = {.transpose_a = form == AT_B, .transpose_b = form == A_BT, .accumulate = true, .alpha = 1}},
        .in = {operand(a), operand(b)},
        .out = {operand(sum)}};
    call.workspace_bytes = op_workspace_bytes(&cpu->info, &call);
    AUTO_FREE void *workspace =
        memory_required(aligned_alloc(ALIGNMENT, (size_t)round_up(call.workspace_bytes + 1, ALIGNMENT)));
    call.workspace = workspace;
    // On a CPU, a product can only run out of memory.
    if (!cpu->ops[OP_GEMM](cpu, &call, &(Error){0}))
        memory_required(NULL);
}

Dense dense_product(Device *cpu, Dense a, Dense b, ProductForm form) {
    Dense product = dense_new(form == AT_B ? a.cols : a.rows, form == A_BT ? b.rows : b.cols);
    dense_add_product(cpu, product, a, b, form);
    return product;
}

static double *widened(Dense matrix) {
    double *values = NEW(double, (matrix.rows * matrix.cols));
    for (int64_t i = 0; i < matrix.rows * matrix.cols; i++)
        values[i] = matrix.values[i];
    return values;
}

static Dense narrowed(int64_t rows, int64_t cols, const double *values) {
    Dense matrix = dense_new(rows, cols);
    for (int64_t i = 0; i < rows * cols; i++)
        matrix.values[i] = (float)values[i];
    return matrix;
}

// Gives each row length 1, and removes those that are all zeros.
static void normalize_rows(Dense *matrix) {
    int64_t kept = 0;
    for (int64_t i = 0; i < matrix->rows; i++) {
        Dense row = dense_rows(*matrix, i, 1);
        double squares = dense_squared_norm(row);
        if (squares == 0)
            continue;
        dense_scale(row, 1 / sqrt(squares));
        memmove(dense_rows(*matrix, kept++, 1).values, row.values, (size_t)row.cols * sizeof(float));
    }
    matrix->rows = kept;
}

// One pass of Cholesky QR with pivoting: X X^T = L L^T, and X becomes L^-1 X. A row that lies almost in the
// span of the others would break the factorization. It is dropped, or else only its remainder is kept, for
// the next pass to magnify. Returns whether the rows were independent enough to be orthonormal now.
static bool cholesky_qr(Device *cpu, Dense *matrix, bool drops_dependent) {
    static const double dependent_pivot = 1e-4, safe_diagonal = 0.5;
    normalize_rows(matrix);
    if (!matrix->rows)
        return true;
    lapack_int count = (lapack_int)matrix->rows, rank = 0;
    AUTO_DENSE Dense gram = dense_product(cpu, *matrix, *matrix, A_BT);
    AUTO_FREE double *lower = widened(gram);
    AUTO_FREE lapack_int *pivots = NEW(lapack_int, count);
    // LAPACK's upper triangle, by columns, is the lower one by rows.
    if (LAPACKE_dpstrf(LAPACK_COL_MAJOR, 'U', count, lower, count, pivots, &rank, dependent_pivot) < 0)
        memory_required(NULL);
    bool is_done = rank == count && lower[(int64_t)count * count - 1] > safe_diagonal;
    for (int64_t row = rank; row < count; row++)
        for (int64_t col = rank; col <= row; col++)
            lower[row * count + col] = row == col;
    LAPACKE_dtrtri(LAPACK_COL_MAJOR, 'U', 'N', count, lower, count);
    AUTO_DENSE Dense inverse = dense_new(drops_dependent ? rank : count, count);
    for (int64_t row = 0; row < inverse.rows; row++)
        for (int64_t col = 0; col <= row; col++)
            inverse.values[row * count + pivots[col] - 1] = (float)lower[row * count + col];
    AUTO_DENSE Dense before = *matrix;
    *matrix = dense_product(cpu, inverse, before, A_B);
    return is_done;
}

// Unlike Householder's QR, this is nearly all products. Each pass resolves two more decimal digits, so what
// is still dependent after four is below fp32's precision.
void dense_orthonormalize(Device *cpu, Dense *matrix) {
    enum { RESOLVING_PASSES = 4, MOST_PASSES = 8 };
    for (int pass = 0; pass < MOST_PASSES; pass++)
        if (cholesky_qr(cpu, matrix, pass >= RESOLVING_PASSES))
            return;
}

bool dense_svd(Dense matrix, double *singular, Dense *u, Dense *vt, Error *error) {
    lapack_int rows = (lapack_int)matrix.rows, cols = (lapack_int)matrix.cols;
    int64_t count = min_i64(rows, cols);
    AUTO_FREE double *values = widened(matrix), *left = NEW(double, (u ? rows * count : 1)),
                     *right = NEW(double, (u ? count * cols : 1));
    // LAPACK sees the transpose, so the two sets of vectors change places.
    lapack_int status = count ? LAPACKE_dgesdd(LAPACK_COL_MAJOR, u ? 'S' : 'N', cols, rows, values, cols,
                                               singular, right, cols, left, (lapack_int)count)
                              : 0;
    if (status)
        return fail(error, "LAPACK's SVD failed with status %d; check that the weights are of a usual size",
                    (int)status);
    if (u) {
        *u = narrowed(rows, count, left);
        *vt = narrowed(count, cols, right);
    }
    return true;
}
