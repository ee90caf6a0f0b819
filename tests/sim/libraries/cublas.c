// cuBLAS: the strided batched product.
#include "base/memory.h"
#include "tests/sim/device/memory.h"
#include "tests/sim/device/report.h"
#include "tests/sim/device/settings.h"
#include "tests/sim/libraries/context.h"
#include "tests/sim/libraries/product.h"

#include <cublas_v2.h>

#define HANDLE_BYTES (64 * MIB) // its default workspace, and the kernels that it loads

struct cublasContext {
    cudaStream_t stream;
    unsigned math_mode;
    void *workspace;
    int64_t workspace_bytes;
};

static cublasStatus_t refuse_handle(const char *call) {
    return sim_refuse(CUBLAS_STATUS_NOT_INITIALIZED, "%s: not a handle", call);
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    if (sim_context() != cudaSuccess)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if (!sim_memory_charge(HANDLE_BYTES))
        return CUBLAS_STATUS_ALLOC_FAILED;
    *handle = NEW(struct cublasContext, 1);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    if (!handle)
        return refuse_handle(__func__);
    sim_run_all();
    sim_memory_charge(-HANDLE_BYTES);
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

// As documented, this also goes back to the default workspace.
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
    if (!handle)
        return refuse_handle(__func__);
    *handle = (struct cublasContext){.stream = streamId, .math_mode = handle->math_mode};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t workspaceSizeInBytes) {
    if (!handle)
        return refuse_handle(__func__);
    if ((uintptr_t)workspace % SIM_ALIGNMENT != 0)
        return sim_refuse(CUBLAS_STATUS_INVALID_VALUE, "cublasSetWorkspace: not aligned to 256 bytes");
    handle->workspace = workspace;
    handle->workspace_bytes = (int64_t)workspaceSizeInBytes;
    return CUBLAS_STATUS_SUCCESS;
}

static unsigned base_mode(unsigned mode) {
    return mode & ~(unsigned)CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    if (!handle)
        return refuse_handle(__func__);
    if (base_mode(mode) > CUBLAS_TF32_TENSOR_OP_MATH)
        return sim_refuse(CUBLAS_STATUS_INVALID_VALUE, "cublasSetMathMode: mode %d", mode);
    handle->math_mode = mode;
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusName(cublasStatus_t status) {
#define NAME(suffix) [CUBLAS_STATUS_##suffix] = "CUBLAS_STATUS_" #suffix
    static const char *const names[] = {NAME(SUCCESS),       NAME(NOT_INITIALIZED), NAME(ALLOC_FAILED),
                                        NAME(INVALID_VALUE), NAME(ARCH_MISMATCH),   NAME(NOT_SUPPORTED)};
    return status <= CUBLAS_STATUS_NOT_SUPPORTED && names[status] ? names[status] : "<unknown>";
}

// `rows` and `cols` are those of op(x).
static SimOperand operand(const void *data, cudaDataType type, cublasOperation_t op, int rows, int cols,
                          int ld, int64_t batch_stride) {
    bool plain = op == CUBLAS_OP_N;
    return (SimOperand){(void *)data, type, plain ? rows : cols, plain ? cols : rows, ld, batch_stride};
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t transa,
                                          cublasOperation_t transb, int m, int n, int k, const void *alpha,
                                          const void *A, cudaDataType Atype, int lda, long long int strideA,
                                          const void *B, cudaDataType Btype, int ldb, long long int strideB,
                                          const void *beta, void *C, cudaDataType Ctype, int ldc,
                                          long long int strideC, int batchCount,
                                          cublasComputeType_t computeType, cublasGemmAlgo_t algo) {
    const char *call = __func__;
    if (!handle)
        return refuse_handle(call);
    if (!alpha || !beta || transa > CUBLAS_OP_C || transb > CUBLAS_OP_C)
        return sim_refuse(CUBLAS_STATUS_INVALID_VALUE, "%s: alpha, beta or a transpose is not valid", call);
    if (algo != CUBLAS_GEMM_DEFAULT)
        sim_stop("%s: algorithm %d is not simulated", call, algo);
    unsigned mode = base_mode(handle->math_mode);
    SimProduct product = {.call = call,
                          .a = operand(A, Atype, transa, m, k, lda, strideA),
                          .b = operand(B, Btype, transb, k, n, ldb, strideB),
                          .c = operand(C, Ctype, CUBLAS_OP_N, m, n, ldc, strideC),
                          .d = operand(C, Ctype, CUBLAS_OP_N, m, n, ldc, strideC),
                          .transpose_a = transa != CUBLAS_OP_N,
                          .transpose_b = transb != CUBLAS_OP_N,
                          .batch = batchCount,
                          .alpha = *(const float *)alpha,
                          .beta = *(const float *)beta,
                          .compute_type = computeType,
                          .tf32 = computeType == CUBLAS_COMPUTE_32F_FAST_TF32 ||
                                  mode == CUBLAS_TF32_TENSOR_OP_MATH || mode == CUBLAS_TENSOR_OP_MATH,
                          .rounds_partial_sums = mode == handle->math_mode,
                          .wrong = sim_fault(FAULT_WRONG_CUBLAS),
                          .workspace = handle->workspace,
                          .workspace_bytes = handle->workspace_bytes};
    cublasStatus_t status = sim_product_check(&product);
    if (status != CUBLAS_STATUS_SUCCESS)
        return status;
    sim_counts.cublas_calls++;
    return sim_product_queue(&product, sim_stream(handle->stream));
}
