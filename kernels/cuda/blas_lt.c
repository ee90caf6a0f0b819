#include "kernels/cuda/blas_lt.h"

#include "base/memory.h"
#include "kernels/cuda/blas_scales.h"

// Tensor cores keep about 14 bits of an fp8 sum. Beyond this depth, cuBLASLt is asked to move it to fp32 now
// and then.
enum { MOST_FAST_DEPTH = 4096 };

typedef struct {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t a, b, out;
} Descriptors;

static cublasStatus_t describe_matrix(cublasLtMatrixLayout_t layout, const Matrix *m, cudaDataType_t type,
                                      int32_t count, int64_t step) {
    cublasStatus_t status =
        cublasLtMatrixLayoutInit(layout, type, (uint64_t)m->cols, (uint64_t)m->rows, leading_dimension(m));
    if (count > 1) {
        THEN(status, cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count,
                                                      sizeof count));
        THEN(status, cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                      &step, sizeof step));
    }
    return status;
}

// cuBLASLt's A is the product's b. The heuristic needs the addresses too.
static cublasStatus_t describe_scales(cublasLtMatmulDesc_t operation, const Product *p) {
    const int32_t mode = SCALE_OUTER_VECTOR;
    const int8_t fast = product_depth(p) <= MOST_FAST_DEPTH;
    const struct {
        int name;
        const void *value;
        size_t bytes;
    } settings[] = {
        {DESC_A_SCALE_MODE, &mode, sizeof mode},
        {DESC_B_SCALE_MODE, &mode, sizeof mode},
        {CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, (const void *)&p->fp8.b_scales, sizeof(void *)},
        {CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, (const void *)&p->fp8.a_scales, sizeof(void *)},
        {CUBLASLT_MATMUL_DESC_FAST_ACCUM, &fast, sizeof fast},
    };
    cublasStatus_t status = cublasLtGetVersion() < FIRST_VECTOR_SCALES_VERSION ? CUBLAS_STATUS_NOT_SUPPORTED
                                                                               : CUBLAS_STATUS_SUCCESS;
    for (int i = 0; i < COUNT_OF(settings); i++)
        THEN(status,
             cublasLtMatmulDescSetAttribute(operation, (cublasLtMatmulDescAttributes_t)settings[i].name,
                                            settings[i].value, settings[i].bytes));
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
    cudaDataType_t a_type = type_of(&p->a), b_type = a_type;
    if (product_is_fp8(p)) {
        a_type = CUDA_R_8F_E4M3;
        b_type = p->fp8.b_is_e5m2 ? CUDA_R_8F_E5M2 : a_type;
        THEN(status, describe_scales(&d->operation, p));
    }
    THEN(status, describe_matrix(&d->a, &p->a, a_type, (int32_t)p->count, p->a_step));
    THEN(status, describe_matrix(&d->b, &p->b, b_type, (int32_t)p->count, p->b_step));
    THEN(status, describe_matrix(&d->out, &p->out, type_of(&p->out), (int32_t)p->count, p->out_step));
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
    cublasLtMatmulHeuristicResult_t results[BLAS_MOST_ALGORITHMS] = {0};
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
