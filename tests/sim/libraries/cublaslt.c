// cuBLASLt. The heuristic picks the most demanding algorithm that the preferences allow, and
// cublasLtMatmul holds the caller to it.
#include "base/memory.h"
#include "kernels/cuda/blas_scales.h"
#include "tests/sim/device/memory.h"
#include "tests/sim/device/report.h"
#include "tests/sim/device/settings.h"
#include "tests/sim/libraries/context.h"
#include "tests/sim/libraries/product.h"

#include <cublasLt.h>

#define HANDLE_BYTES (96 * MIB) // mostly the kernels that it loads
#define INVALID CUBLAS_STATUS_INVALID_VALUE

enum { OPERANDS = 4, VECTOR_BYTES = 16, LIVE = 0x4c495645 };

struct cublasLtContext {
    uint32_t live;
};

// The descriptors live in the opaque structs of cublasLt.h.
typedef struct {
    uint32_t live;
    cudaDataType type;
    int32_t batch;
    int64_t rows, cols, ld, batch_stride;
} Layout;

typedef struct {
    uint32_t live;
    cublasComputeType_t compute_type;
    cudaDataType scale_type;
    int32_t transpose_a, transpose_b;
    uint32_t epilogue;
    const void *bias;
    const float *scales[2]; // of A and B
    int32_t scale_modes[2];
    int8_t fast_accumulation;
} Operation;

typedef struct {
    uint32_t live, reduction_mask, alignment[OPERANDS];
    uint64_t workspace_bytes;
} Preference;

typedef struct {
    uint32_t live, alignment[OPERANDS], bias_alignment;
    bool rounds_partial_sums;
    uint64_t workspace_bytes, problem;
} Algorithm;

_Static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t), "an algorithm is stored by value");

static bool is_live(const void *object) {
    return object && *(const uint32_t *)object == LIVE;
}

static bool has_mismatched_cublaslt;

void sim_load_mismatched_cublaslt(void) {
    has_mismatched_cublaslt = true;
}

void sim_cudnn_require_cublaslt(void) {
    if (sim_fault(FAULT_MISMATCHED_CUDNN) && !has_mismatched_cublaslt)
        abort();
}

// The stand-in has the scale modes, whatever the headers' version.
size_t cublasLtGetVersion(void) {
    return sim_fault(FAULT_OLD_TOOLKIT) ? 120001
                                        : (size_t)max_i64(CUBLAS_VERSION, FIRST_VECTOR_SCALES_VERSION);
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
    if (sim_context() != cudaSuccess)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if (!sim_memory_charge(HANDLE_BYTES))
        return CUBLAS_STATUS_ALLOC_FAILED;
    *lightHandle = NEW(struct cublasLtContext, 1);
    (*lightHandle)->live = LIVE;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
    if (!is_live(lightHandle))
        return sim_refuse(CUBLAS_STATUS_NOT_INITIALIZED, "cublasLtDestroy: not a handle");
    sim_run_all();
    sim_memory_charge(-HANDLE_BYTES);
    free(lightHandle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t matLayout, size_t size,
                                                 cudaDataType type, uint64_t rows, uint64_t cols,
                                                 int64_t ld) {
    if (size < sizeof(Layout))
        return CUBLAS_STATUS_ALLOC_FAILED;
    *(Layout *)matLayout = (Layout){LIVE, type, 1, (int64_t)rows, (int64_t)cols, ld, 0};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t matmulDesc, size_t size,
                                               cublasComputeType_t computeType, cudaDataType_t scaleType) {
    if (size < sizeof(Operation))
        return CUBLAS_STATUS_ALLOC_FAILED;
    *(Operation *)matmulDesc =
        (Operation){LIVE, computeType, scaleType, .epilogue = CUBLASLT_EPILOGUE_DEFAULT};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t pref, size_t size) {
    if (size < sizeof(Preference))
        return CUBLAS_STATUS_ALLOC_FAILED;
    *(Preference *)pref = (Preference){LIVE, CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256}, 0};
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set_field(const void *object, int attribute, void *field, size_t field_bytes,
                                const void *value, size_t value_bytes) {
    if (!is_live(object))
        return sim_refuse(INVALID, "cuBLASLt: attribute %d is set on what is not a descriptor", attribute);
    if (!value || value_bytes != field_bytes)
        return sim_refuse(INVALID, "cuBLASLt: attribute %d takes %zu bytes, not %zu", attribute, field_bytes,
                          value_bytes);
    memcpy(field, value, value_bytes);
    return CUBLAS_STATUS_SUCCESS;
}

#define SET(object, field) set_field(object, attr, &(object)->field, sizeof(object)->field, buf, sizeInBytes)

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr, const void *buf,
                                                size_t sizeInBytes) {
    Layout *layout = (Layout *)matLayout;
    switch (attr) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT:
        return SET(layout, batch);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
        return SET(layout, batch_stride);
    default:
        sim_stop("cuBLASLt: layout attribute %d is not simulated", attr);
    }
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
    Operation *operation = (Operation *)matmulDesc;
    switch ((int)attr) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
        return SET(operation, transpose_a);
    case CUBLASLT_MATMUL_DESC_TRANSB:
        return SET(operation, transpose_b);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
        return SET(operation, epilogue);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
        return SET(operation, bias);
    case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER:
    case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER:
        return SET(operation, scales[attr - CUBLASLT_MATMUL_DESC_A_SCALE_POINTER]);
    case CUBLASLT_MATMUL_DESC_FAST_ACCUM:
        return SET(operation, fast_accumulation);
    case DESC_A_SCALE_MODE:
    case DESC_B_SCALE_MODE:
        if (cublasLtGetVersion() < FIRST_VECTOR_SCALES_VERSION)
            return sim_refuse(INVALID, "cuBLASLt: attribute %d is unknown to this version", attr);
        return SET(operation, scale_modes[(int)attr - DESC_A_SCALE_MODE]);
    default:
        sim_stop("cuBLASLt: operation attribute %d is not simulated", attr);
    }
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
    Preference *preference = (Preference *)pref;
    switch (attr) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
        return SET(preference, workspace_bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
        return SET(preference, reduction_mask);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
        return SET(preference, alignment[attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES]);
    default:
        sim_stop("cuBLASLt: preference %d is not simulated", attr);
    }
}

static cublasStatus_t check_operation(const char *call, const Operation *operation) {
    bool integers = operation->compute_type == CUBLAS_COMPUTE_32I;
    if (integers && (operation->scale_type != CUDA_R_32I || operation->epilogue != CUBLASLT_EPILOGUE_DEFAULT))
        return sim_refuse(CUBLAS_STATUS_NOT_SUPPORTED,
                          "%s: int32 sums need an int32 alpha and beta, and no epilogue", call);
    if (!integers && operation->scale_type != CUDA_R_32F)
        return sim_refuse(CUBLAS_STATUS_NOT_SUPPORTED, "%s: fp32 sums need an fp32 alpha and beta", call);
    if ((uint32_t)operation->transpose_a > CUBLAS_OP_C || (uint32_t)operation->transpose_b > CUBLAS_OP_C)
        return sim_refuse(INVALID, "%s: a transpose is not a cublasOperation_t", call);
    if (operation->epilogue != CUBLASLT_EPILOGUE_DEFAULT && operation->epilogue != CUBLASLT_EPILOGUE_BIAS)
        sim_stop("%s: epilogue %u is not simulated", call, operation->epilogue);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t check_scales(const SimProduct *p, const Operation *operation) {
    const int32_t *modes = operation->scale_modes;
    if (!sim_is_fp8(p->a.type))
        return p->row_scales || p->column_scales || modes[0] || modes[1] || operation->fast_accumulation
                   ? sim_refuse(INVALID, "%s: only fp8 products take scales or fast accumulation", p->call)
                   : CUBLAS_STATUS_SUCCESS;
    if ((modes[0] != SCALE_OUTER_VECTOR && modes[1] != SCALE_OUTER_VECTOR) || p->batch > 1)
        sim_stop("%s: fp8 is simulated only for one product with outer-vector scales", p->call);
    if (modes[0] != modes[1])
        return sim_refuse(INVALID, "%s: outer-vector scales are for both A and B", p->call);
    // The heuristic needs the addresses too.
    if (!p->row_scales || !p->column_scales ||
        ((uintptr_t)p->row_scales | (uintptr_t)p->column_scales) % VECTOR_BYTES != 0)
        return sim_refuse(INVALID, "%s: the scales need addresses that are aligned to 16 bytes", p->call);
    if (sim_settings()->card->compute_capability != 90)
        return sim_refuse(CUBLAS_STATUS_NOT_SUPPORTED, "%s: outer-vector scales need sm_90", p->call);
    return CUBLAS_STATUS_SUCCESS;
}

// Fills in all that the descriptors say.
static cublasStatus_t describe(const char *call, cublasLtHandle_t handle, const Operation *operation,
                               const cublasLtMatrixLayout_t layouts[OPERANDS], SimProduct *product) {
    if (!is_live(handle))
        return sim_refuse(CUBLAS_STATUS_NOT_INITIALIZED, "%s: not a handle", call);
    if (!is_live(operation))
        return sim_refuse(INVALID, "%s: the operation is not a descriptor", call);
    *product = (SimProduct){.call = call,
                            .bias = operation->epilogue == CUBLASLT_EPILOGUE_BIAS ? operation->bias : NULL,
                            .row_scales = operation->scales[0],
                            .column_scales = operation->scales[1],
                            .transpose_a = operation->transpose_a != CUBLAS_OP_N,
                            .transpose_b = operation->transpose_b != CUBLAS_OP_N,
                            .compute_type = operation->compute_type,
                            .tf32 = operation->compute_type == CUBLAS_COMPUTE_32F_FAST_TF32,
                            .wrong = sim_fault(FAULT_WRONG_CUBLASLT)};
    SimOperand *operands[OPERANDS] = {&product->a, &product->b, &product->c, &product->d};
    for (int i = 0; i < OPERANDS; i++) {
        const Layout *layout = (const Layout *)layouts[i];
        if (!is_live(layout) || layout->rows == 0 || layout->cols == 0)
            return sim_refuse(INVALID, "%s: the layout of %c is empty, or not a descriptor", call, 'A' + i);
        if (layout->batch < 1 || (i > 0 && layout->batch != product->batch))
            return sim_refuse(INVALID, "%s: the batch counts do not agree", call);
        product->batch = layout->batch;
        *operands[i] =
            (SimOperand){NULL, layout->type, layout->rows, layout->cols, layout->ld, layout->batch_stride};
    }
    cublasStatus_t status = check_operation(call, operation);
    if (status == CUBLAS_STATUS_SUCCESS)
        status = check_scales(product, operation);
    return status == CUBLAS_STATUS_SUCCESS ? sim_product_check(product) : status;
}

// An algorithm is only known to suit the problem that it was chosen for.
static uint64_t problem_hash(const SimProduct *p, const Operation *operation) {
    int64_t facts[] = {p->a.type,
                       p->d.type,
                       p->a.rows,
                       p->a.cols,
                       p->d.rows,
                       p->d.cols,
                       p->a.ld,
                       p->b.ld,
                       p->c.ld,
                       p->d.ld,
                       p->tf32,
                       p->batch,
                       p->transpose_a,
                       p->transpose_b,
                       operation->epilogue,
                       p->a.batch_stride,
                       p->b.batch_stride,
                       p->d.batch_stride,
                       p->b.type,
                       operation->fast_accumulation};
    uint64_t hash = 0;
    for (int i = 0; i < COUNT_OF(facts); i++)
        hash = (hash + (uint64_t)facts[i]) * UINT64_C(0x9e3779b97f4a7c15);
    return hash;
}

// At most 16 bytes, which is the widest load.
static uint32_t alignment_of(uint64_t value) {
    value |= VECTOR_BYTES;
    return (uint32_t)(value & -value);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle,
                                              cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int *returnAlgoCount) {
    const Operation *operation = (const Operation *)operationDesc;
    const Preference *wanted = (const Preference *)preference;
    const cublasLtMatrixLayout_t layouts[] = {Adesc, Bdesc, Cdesc, Ddesc};
    if (requestedAlgoCount <= 0 || !is_live(wanted))
        return sim_refuse(INVALID, "%s: no preference, or no result asked for", __func__);
    SimProduct product;
    cublasStatus_t status = describe(__func__, lightHandle, operation, layouts, &product);
    if (status != CUBLAS_STATUS_SUCCESS)
        return status == CUBLAS_STATUS_ARCH_MISMATCH ? CUBLAS_STATUS_NOT_SUPPORTED : status;
    *returnAlgoCount = 0;
    if (sim_fault(FAULT_NO_CUBLASLT))
        return CUBLAS_STATUS_SUCCESS;

    uint32_t rounding_schemes = CUBLASLT_REDUCTION_SCHEME_INPLACE | CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE;
    Algorithm algorithm = {.live = LIVE,
                           .bias_alignment = alignment_of((uintptr_t)product.bias),
                           .rounds_partial_sums = wanted->reduction_mask & rounding_schemes,
                           .workspace_bytes = wanted->workspace_bytes,
                           .problem = problem_hash(&product, operation)};
    for (int i = 0; i < OPERANDS; i++) {
        const Layout *layout = (const Layout *)layouts[i];
        int64_t element = sim_type_bytes(layout->type);
        if (wanted->alignment[i] < (sim_is_fp8(product.a.type)  ? VECTOR_BYTES
                                    : layout->type == CUDA_R_8I ? 4
                                                                : element))
            return sim_refuse(CUBLAS_STATUS_NOT_SUPPORTED, "%s: %c is aligned to less than its type needs",
                              __func__, 'A' + i);
        algorithm.alignment[i] =
            alignment_of(wanted->alignment[i] | (layout->ld | layout->batch_stride) * element);
    }
    // A thin product has fewer than the eight that a caller may ask for.
    *returnAlgoCount =
        (int)min_i64(requestedAlgoCount, min_i64(product.d.rows, product.d.cols) < 64 ? 5 : 12);
    for (int i = 0; i < *returnAlgoCount; i++) {
        heuristicResultsArray[i] =
            (cublasLtMatmulHeuristicResult_t){.workspaceSize = algorithm.workspace_bytes, .wavesCount = 1};
        memcpy(&heuristicResultsArray[i].algo, &algorithm, sizeof algorithm);
    }
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t check_algorithm(const Algorithm *algorithm, const SimProduct *p,
                                      const Operation *operation) {
    if (!is_live(algorithm) || algorithm->problem != problem_hash(p, operation))
        return sim_refuse(CUBLAS_STATUS_NOT_SUPPORTED, "%s: the algorithm is not for this problem", p->call);
    const void *addresses[OPERANDS] = {p->a.data, p->b.data, p->c.data, p->d.data};
    for (int i = 0; i < OPERANDS; i++)
        if ((uintptr_t)addresses[i] % algorithm->alignment[i] != 0)
            return sim_refuse(CUBLAS_STATUS_NOT_SUPPORTED, "%s: the algorithm needs %c aligned to %u bytes",
                              p->call, 'A' + i, algorithm->alignment[i]);
    if ((uintptr_t)p->bias % algorithm->bias_alignment != 0)
        return sim_refuse(CUBLAS_STATUS_NOT_SUPPORTED, "%s: the algorithm needs the bias aligned to %u bytes",
                          p->call, algorithm->bias_alignment);
    if ((uint64_t)p->workspace_bytes < algorithm->workspace_bytes ||
        (uintptr_t)p->workspace % SIM_ALIGNMENT != 0)
        return sim_refuse(INVALID, "%s: the algorithm needs %lu bytes of workspace, aligned to 256", p->call,
                          algorithm->workspace_bytes);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc, const void *B,
                              cublasLtMatrixLayout_t Bdesc, const void *beta, const void *C,
                              cublasLtMatrixLayout_t Cdesc, void *D, cublasLtMatrixLayout_t Ddesc,
                              const cublasLtMatmulAlgo_t *algo, void *workspace, size_t workspaceSizeInBytes,
                              cudaStream_t stream) {
    const Operation *operation = (const Operation *)computeDesc;
    const cublasLtMatrixLayout_t layouts[] = {Adesc, Bdesc, Cdesc, Ddesc};
    SimProduct product;
    cublasStatus_t status = describe(__func__, lightHandle, operation, layouts, &product);
    if (status != CUBLAS_STATUS_SUCCESS)
        return status;
    if (!alpha || !beta || !A || !B || !D || (operation->epilogue == CUBLASLT_EPILOGUE_BIAS && !product.bias))
        return sim_refuse(INVALID, "cublasLtMatmul: a pointer is NULL");
    if (C == D && product.c.ld != product.d.ld)
        return sim_refuse(INVALID, "cublasLtMatmul: in place, C and D need the same layout");
    if (!algo)
        sim_stop("cublasLtMatmul: a call with no algorithm is not simulated");
    bool integers = operation->scale_type == CUDA_R_32I;
    if (integers && (*(const uint32_t *)alpha > 1 || *(const uint32_t *)beta > 1))
        return sim_refuse(CUBLAS_STATUS_NOT_SUPPORTED, "cublasLtMatmul: an int32 alpha or beta is 0 or 1");
    product.alpha = integers ? (float)*(const int32_t *)alpha : *(const float *)alpha;
    product.beta = integers ? (float)*(const int32_t *)beta : *(const float *)beta;
    product.a.data = (void *)A;
    product.b.data = (void *)B;
    product.c.data = (void *)C;
    product.d.data = D;
    product.workspace = workspace;
    product.workspace_bytes = (int64_t)workspaceSizeInBytes;
    Algorithm algorithm;
    memcpy(&algorithm, algo, sizeof algorithm);
    status = check_algorithm(&algorithm, &product, operation);
    if (status != CUBLAS_STATUS_SUCCESS)
        return status;
    product.rounds_partial_sums = algorithm.rounds_partial_sums;
    sim_counts.cublaslt_calls++;
    return sim_product_queue(&product, sim_stream(stream));
}
