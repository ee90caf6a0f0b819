// cuBLAS is column-major, so it sees each matrix transposed, and is asked for out^T = b^T a^T.
#include "kernels/cuda/blas.h"

#include "base/memory.h"
#include "kernels/cuda/api.h"
#include "kernels/cuda/blas_timing.h"
#include "kernels/cuda/fallback.h"
#include "kernels/cuda/inspect.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/quantized.h"
#include "kernels/cuda/table.h"

#include <cublasLt.h>
#include <cublas_v2.h>
#include <stdio.h>

// Alignment beyond this makes no product faster. Ignoring it keeps the choice of algorithm, and so the bits
// of a result, from depending on where the planner put a tensor.
enum { FULL_ALIGNMENT = 16 };

typedef struct Blas {
    cublasLtHandle_t lt; // NULL when every product is portable
    cublasHandle_t portable;
    void *workspace;
    size_t workspace_bytes;
    Table choices;
} Blas;

typedef enum { ENGINE_UNCHOSEN, ENGINE_LT, ENGINE_PORTABLE } Engine;

typedef struct {
    Engine engine;
    bool passed; // its trial
    cublasLtMatmulAlgo_t algorithm;
} Choice;

typedef struct {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t a, b, out;
} Descriptors;

// Runs `call` unless an earlier one has failed.
#define THEN(status, call) ((status) = (status) == CUBLAS_STATUS_SUCCESS ? (call) : (status))

static cudaDataType_t type_of(const Matrix *m) {
    if (!dtype_is_floating(m->type))
        return m->type == DTYPE_U8 ? CUDA_R_8I : CUDA_R_32I;
    return m->type == DTYPE_F32 ? CUDA_R_32F : m->type == DTYPE_F16 ? CUDA_R_16F : CUDA_R_16BF;
}

static cublasOperation_t operation_of(bool transpose) {
    return transpose ? CUBLAS_OP_T : CUBLAS_OP_N;
}

// A single row may have any stride, but cuBLAS checks it all the same.
static int64_t leading_dimension(const Matrix *m) {
    return m->rows == 1 ? m->cols : m->stride;
}

// In bytes, of every row of every matrix.
static uint32_t alignment_of(const Matrix *m, int64_t step) {
    uint64_t bits = (uintptr_t)m->data | (uint64_t)((leading_dimension(m) | step) * dtype_bytes(m->type));
    bits |= FULL_ALIGNMENT;
    return (uint32_t)(bits & -bits);
}

static uint32_t bias_alignment(const Product *p) {
    return p->bias.rows ? alignment_of(&p->bias, 0) : FULL_ALIGNMENT;
}

static char *describe_product(const Product *p) {
    return string_format("a %lld x %lld x %lld product in %s", (long long)p->out.rows, (long long)p->out.cols,
                         (long long)product_depth(p), product_type_name(p));
}

static bool check_status(cublasStatus_t status, const char *doing, Error *error) {
    if (status == CUBLAS_STATUS_SUCCESS)
        return true;
    if (status == CUBLAS_STATUS_ALLOC_FAILED)
        return gpu_fail_full(doing, error);
    return fail(error,
                "cuBLAS failed while %s (%s); leave it more memory with a lower --memory-budget, check in "
                "nvidia-smi that the driver suits CUDA %d, or use --device cpu",
                doing, cublasGetStatusName(status), CUDART_VERSION / 1000);
}

static bool start_portable(Gpu *gpu, Blas *blas, Error *error) {
    // The default mode never takes TF32 for fp32. Setting the stream drops the workspace, so it goes first.
    cublasMath_t mode = CUBLAS_DEFAULT_MATH | CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    cublasHandle_t handle = NULL;
    cublasStatus_t status = cublasCreate(&handle);
    blas->portable = status == CUBLAS_STATUS_SUCCESS ? handle : NULL;
    THEN(status, cublasSetStream(handle, gpu->streams[STREAM_COMPUTE]));
    THEN(status, cublasSetWorkspace(handle, blas->workspace, blas->workspace_bytes));
    THEN(status, cublasSetMathMode(handle, mode));
    return check_status(status, "starting", error);
}

bool blas_open(Gpu *gpu, Error *error) {
    Blas *blas = gpu->blas = NEW(Blas, 1);
    // NVIDIA's advice: Hopper's own kernels are passed over with less.
    blas->workspace_bytes = (size_t)(gpu->device.info.compute_capability >= 90 ? 32 * MIB : 4 * MIB);
    if (!gpu_check(cudaMalloc(&blas->workspace, blas->workspace_bytes), "starting cuBLAS", error) ||
        !start_portable(gpu, blas, error))
        return false;
    if (!gpu->portable && cublasLtCreate(&blas->lt) != CUBLAS_STATUS_SUCCESS) {
        blas->lt = NULL;
        gpu_fall_back(gpu, "",
                      "cuBLASLt does not start; products take the portable path, which may be slower");
    }
    return true;
}

void blas_close(Blas *blas) {
    if (!blas)
        return;
    if (blas->lt)
        cublasLtDestroy(blas->lt);
    if (blas->portable)
        cublasDestroy(blas->portable);
    cudaFree(blas->workspace);
    table_clear(&blas->choices);
    free(blas);
}

static cublasStatus_t describe_matrix(cublasLtMatrixLayout_t layout, const Matrix *m, int32_t count,
                                      int64_t step) {
    cublasStatus_t status = cublasLtMatrixLayoutInit(layout, type_of(m), (uint64_t)m->cols, (uint64_t)m->rows,
                                                     leading_dimension(m));
    if (count > 1) {
        THEN(status, cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count,
                                                      sizeof count));
        THEN(status, cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                      &step, sizeof step));
    }
    return status;
}

static cublasStatus_t describe(Descriptors *d, const Product *p, const void *bias) {
    int32_t first = operation_of(p->params.transpose_b), second = operation_of(p->params.transpose_a);
    uint32_t epilogue = CUBLASLT_EPILOGUE_BIAS;
    cublasStatus_t status = product_is_int8(p)
                                ? cublasLtMatmulDescInit(&d->operation, CUBLAS_COMPUTE_32I, CUDA_R_32I)
                                : cublasLtMatmulDescInit(&d->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    THEN(status,
         cublasLtMatmulDescSetAttribute(&d->operation, CUBLASLT_MATMUL_DESC_TRANSA, &first, sizeof first));
    THEN(status,
         cublasLtMatmulDescSetAttribute(&d->operation, CUBLASLT_MATMUL_DESC_TRANSB, &second, sizeof second));
    if (p->bias.rows) {
        THEN(status, cublasLtMatmulDescSetAttribute(&d->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue,
                                                    sizeof epilogue));
        THEN(status, cublasLtMatmulDescSetAttribute(&d->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                                    (const void *)&bias, sizeof bias));
    }
    THEN(status, describe_matrix(&d->a, &p->a, (int32_t)p->count, p->a_step));
    THEN(status, describe_matrix(&d->b, &p->b, (int32_t)p->count, p->b_step));
    THEN(status, describe_matrix(&d->out, &p->out, (int32_t)p->count, p->out_step));
    return status;
}

static cublasStatus_t set_preferences(cublasLtMatmulPreference_t preference, const Blas *blas,
                                      const Product *p) {
    // Some epilogues load the bias as widely as they store the output.
    uint32_t out = (uint32_t)min_i64(alignment_of(&p->out, p->out_step), bias_alignment(p));
    const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        uint32_t value;
    } settings[] = {
        // The other schemes keep partial sums in the output's type.
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(&p->b, p->b_step)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(&p->a, p->a_step)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, out},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, out},
    };
    uint64_t bytes = blas->workspace_bytes;
    cublasStatus_t status = cublasLtMatmulPreferenceSetAttribute(
        preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &bytes, sizeof bytes);
    for (int i = 0; i < COUNT_OF(settings); i++)
        THEN(status, cublasLtMatmulPreferenceSetAttribute(preference, settings[i].name, &settings[i].value,
                                                          sizeof settings[i].value));
    return status;
}

// The heuristic takes the bias's alignment from its address, and never reads it. So it is shown an address
// that is aligned no better than that of any other product with the same key.
static const void *least_aligned_bias(const Product *p) {
    if (!p->bias.rows)
        return NULL;
    uint32_t alignment = bias_alignment(p);
    return (const char *)p->bias.data + ((uintptr_t)p->bias.data & alignment ? 0 : alignment);
}

int blas_find_algorithms(Gpu *gpu, const Product *p, cublasLtMatmulAlgo_t *algorithms, int most) {
    Descriptors d;
    cublasLtMatmulPreferenceOpaque_t preference;
    cublasLtMatmulHeuristicResult_t results[BLAS_TIMED_ALGORITHMS] = {0};
    int found = 0, count = 0;
    cublasStatus_t status = describe(&d, p, least_aligned_bias(p));
    THEN(status, cublasLtMatmulPreferenceInit(&preference));
    THEN(status, set_preferences(&preference, gpu->blas, p));
    THEN(status, cublasLtMatmulAlgoGetHeuristic(gpu->blas->lt, &d.operation, &d.b, &d.a, &d.out, &d.out,
                                                &preference, most, results, &found));
    for (int i = 0; status == CUBLAS_STATUS_SUCCESS && i < found; i++)
        if (results[i].state == CUBLAS_STATUS_SUCCESS)
            algorithms[count++] = results[i].algo;
    return count;
}

static void give_way(Gpu *gpu, const Product *p, Choice *choice, const char *cause) {
    choice->engine = ENGINE_PORTABLE;
    // The self-check's odd little products say nothing of the run's own, which get their trials.
    if (!gpu->checked)
        return;
    char *product = describe_product(p);
    gpu_fall_back(gpu, cause,
                  "cuBLASLt %s %s; this product and any like it take the portable path, which may be slower",
                  cause, product);
    free(product);
}

static Choice *choose(Gpu *gpu, const Product *p) {
    Blas *blas = gpu->blas;
    const GemmParams *g = &p->params;
    TableKey key = {{p->out.rows,
                     p->out.cols,
                     product_depth(p),
                     p->a.type,
                     p->out.type,
                     g->transpose_a,
                     g->transpose_b,
                     g->accumulate,
                     leading_dimension(&p->a),
                     leading_dimension(&p->b),
                     leading_dimension(&p->out),
                     p->count,
                     p->a_step,
                     p->b_step,
                     p->out_step,
                     alignment_of(&p->a, p->a_step),
                     alignment_of(&p->b, p->b_step),
                     alignment_of(&p->out, p->out_step),
                     p->bias.rows,
                     bias_alignment(p)}};
    Choice *choice = table_value(&blas->choices, &key, sizeof *choice);
    if (choice->engine == ENGINE_UNCHOSEN) {
        choice->engine = blas->lt ? ENGINE_LT : ENGINE_PORTABLE;
        if (blas->lt && !blas_find_algorithms(gpu, p, &choice->algorithm, 1))
            give_way(gpu, p, choice, "has no algorithm for");
    }
    return choice;
}

bool blas_multiply_with(Gpu *gpu, const Product *p, const cublasLtMatmulAlgo_t *algorithm) {
    Blas *blas = gpu->blas;
    const int32_t integer_one = 1;
    const void *alpha = product_is_int8(p) ? (const void *)&integer_one : &p->params.alpha;
    float beta = p->params.accumulate ? 1 : 0; // zero has the same bits in int32
    Descriptors d;
    cublasStatus_t status = describe(&d, p, p->bias.data);
    THEN(status, cublasLtMatmul(blas->lt, &d.operation, alpha, p->b.data, &d.b, p->a.data, &d.a, &beta,
                                p->out.data, &d.out, p->out.data, &d.out, algorithm, blas->workspace,
                                blas->workspace_bytes, gpu->streams[STREAM_COMPUTE]));
    return status == CUBLAS_STATUS_SUCCESS;
}

static bool multiply_portably(Gpu *gpu, const Product *p, Error *error) {
    const GemmParams *g = &p->params;
    const Matrix *out = p->sums.rows ? &p->sums : &p->out;
    int64_t lda = leading_dimension(&p->a), ldb = leading_dimension(&p->b), ldc = leading_dimension(out);
    if ((out->rows | out->cols | product_depth(p) | lda | ldb | ldc | p->count) > INT32_MAX)
        return fail(error, "a matrix has a side or a stride past 2^31, which cuBLAS does not take; use a "
                           "smaller batch or image");
    if (p->bias.rows && !gpu_spread_bias(gpu, *out, g->accumulate ? p->out : (Matrix){0}, p->bias, error))
        return false;
    float beta = g->accumulate || p->bias.rows ? 1 : 0;
    cublasStatus_t status = cublasGemmStridedBatchedEx(
        gpu->blas->portable, operation_of(g->transpose_b), operation_of(g->transpose_a), (int)out->cols,
        (int)out->rows, (int)product_depth(p), &g->alpha, p->b.data, type_of(&p->b), (int)ldb, p->b_step,
        p->a.data, type_of(&p->a), (int)lda, p->a_step, &beta, out->data, type_of(out), (int)ldc, p->out_step,
        (int)p->count, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    return check_status(status, "multiplying", error) &&
           (!p->sums.rows || gpu_copy(gpu, p->out, p->sums, error));
}

static bool multiply_in_strips(Gpu *gpu, const Product *p, Error *error) {
    for (int64_t row = 0; row < p->out.rows; row += p->sums.rows) {
        Product strip = *p;
        int64_t rows = strip.sums.rows = min_i64(p->sums.rows, p->out.rows - row);
        strip.a = p->params.transpose_a ? matrix_part(p->a, 0, p->a.rows, row, rows)
                                        : matrix_part(p->a, row, rows, 0, p->a.cols);
        strip.out = matrix_part(p->out, row, rows, 0, p->out.cols);
        if (!multiply_portably(gpu, &strip, error))
            return false;
    }
    return true;
}

static bool multiply(Gpu *gpu, const Product *p, Choice *choice, Error *error) {
    if (choice->engine == ENGINE_LT) {
        if (blas_multiply_with(gpu, p, &choice->algorithm))
            return true;
        // A fault of earlier work also ends here, and is not cuBLASLt's.
        if (!gpu_api.synchronize(&gpu->device, error))
            return false;
        give_way(gpu, p, choice, "refuses");
    }
    if (product_is_int8(p))
        return gpu_multiply_bytes(gpu, p->out, p->a, p->b, error);
    return (p->sums.rows ? multiply_in_strips : multiply_portably)(gpu, p, error);
}

bool blas_multiply(Gpu *gpu, const Product *product, Error *error) {
    return multiply(gpu, product, choose(gpu, product), error);
}

static bool trial(Gpu *gpu, const Product *p, Choice *choice, Error *error) {
    return inspect_prepare_product(gpu, p, error) && multiply(gpu, p, choice, error) &&
           inspect_compare(gpu, &p->out, &choice->passed, error);
}

static bool fail_wrong(const Product *p, Error *error) {
    char *product = describe_product(p);
    error_set(error, STATUS_FAILED,
              "cuBLAS gives wrong values for %s; unset NVIDIA_TF32_OVERRIDE if it is set, update the driver "
              "and the CUDA toolkit, or use --device cpu",
              product);
    free(product);
    return false;
}

bool blas_warm_up(Gpu *gpu, const Product *product, Error *error) {
    Choice *choice = choose(gpu, product);
    if (choice->passed)
        return true;
    if (!trial(gpu, product, choice, error))
        return false;
    if (!choice->passed && choice->engine == ENGINE_LT) {
        give_way(gpu, product, choice, "gives wrong values for");
        if (!trial(gpu, product, choice, error))
            return false;
    }
    if (!choice->passed)
        return fail_wrong(product, error);
    return choice->engine != ENGINE_LT || blas_report_times(gpu, product, error);
}
