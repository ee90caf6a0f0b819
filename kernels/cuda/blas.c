#include "kernels/cuda/blas.h"

#include "base/memory.h"
#include "kernels/cuda/blas_lt.h"
#include "kernels/cuda/blas_scales.h"
#include "kernels/cuda/blas_timing.h"
#include "kernels/cuda/fallback.h"
#include "kernels/cuda/inspect.h"
#include "kernels/cuda/int8.h"
#include "kernels/cuda/kernels.h"

typedef enum { ENGINE_UNCHOSEN, ENGINE_LT, ENGINE_PORTABLE } Engine;

typedef struct {
    Engine engine;
    bool passed; // its trial
    cublasLtMatmulAlgo_t algorithm;
} Choice;

Product gemm_product(const OpCall *gemm) {
    Product p = {gemm->in[0], gemm->in[1], gemm->in[2], gemm->out[0], gemm->params.gemm, .count = 1};
    int margin = op_has_term(gemm) ? gemm->params.lora.margin : 0;
    p.a.cols += margin;
    *(p.params.transpose_b ? &p.b.cols : &p.b.rows) += margin;
    return p;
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

static void fall_back(Gpu *gpu, const Product *p, Choice *choice, const char *cause) {
    choice->engine = ENGINE_PORTABLE;
    // The self-check's tiny, odd shapes say nothing about the run's products, so do not warn of them.
    if (!gpu->self_checked)
        return;
    char *product = describe_product(p);
    if (product_is_fp8(p))
        gpu_fall_back(gpu, cause, "cuBLASLt %s %s; this product and any like it run in 16 bits%s", cause,
                      product,
                      cublasLtGetVersion() < FIRST_VECTOR_SCALES_VERSION
                          ? ". For fp8 products, build dit with CUDA 12.9 or later"
                          : "");
    else
        gpu_fall_back(
            gpu, cause,
            "cuBLASLt %s %s; this product and any like it take the portable path, which may be slower", cause,
            product);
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
                     bias_alignment(p),
                     product_is_fp8(p),
                     p->fp8.b_is_e5m2}};
    Choice *choice = table_value(&blas->choices, &key, sizeof *choice);
    if (choice->engine == ENGINE_UNCHOSEN) {
        choice->engine = blas->lt ? ENGINE_LT : ENGINE_PORTABLE;
        if (blas->lt && !blas_find_algorithms(gpu, p, &choice->algorithm, 1))
            fall_back(gpu, p, choice, "has no algorithm for");
    }
    return choice;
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
        if (!gpu_synchronize(gpu, error))
            return false;
        fall_back(gpu, p, choice, "refuses");
    }
    if (product_is_fp8(p)) // nothing else can make it
        return true;
    if (product_is_int8(p))
        return gpu_multiply_bytes(gpu, p->out, p->a, p->b, error);
    return (p->sums.rows ? multiply_in_strips : multiply_portably)(gpu, p, error);
}

bool blas_multiply(Gpu *gpu, const Product *product, Error *error) {
    Choice *choice = choose(gpu, product);
    if (!multiply(gpu, product, choice, error))
        return false;
    return !product_is_fp8(product) || choice->engine == ENGINE_LT ||
           fail(error, "cuBLASLt refuses an fp8 product that it took at the start; update the CUDA toolkit, "
                       "or leave out --matmul-precision");
}

bool blas_takes(Gpu *gpu, const Product *product) {
    return choose(gpu, product)->engine == ENGINE_LT;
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
    if (choice->passed || (product_is_fp8(product) && choice->engine != ENGINE_LT))
        return true;
    if (!trial(gpu, product, choice, error))
        return false;
    if (!choice->passed && choice->engine == ENGINE_LT) {
        fall_back(gpu, product, choice, "gives wrong values for");
        if (!trial(gpu, product, choice, error))
            return false;
    }
    if (!choice->passed && !product_is_fp8(product))
        return fail_wrong(product, error);
    return choice->engine != ENGINE_LT || blas_report_times(gpu, product, error);
}
