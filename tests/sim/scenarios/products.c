#include "base/dtype.h"
#include "base/memory.h"
#include "kernels/cuda/blas_scales.h"
#include "tests/sim/scenarios/scenario.h"

#include <cublasLt.h>
#include <cublas_v2.h>

typedef enum {
    PLAIN,
    BF16,
    MIXED_TYPES,
    SHORT_LD,
    HOST_OPERAND,
    PAST_THE_END,
    OUTPUT_ON_INPUT,
    BATCH_ON_ITSELF,
    TF32,
    UNDECLARED_ALIGNMENT,
    OTHER_ALIGNMENT_FOR_BIAS,
    SMALL_WORKSPACE,
    ODD_WORKSPACE,
    ATTRIBUTE_SIZE,
    UNTRANSPOSED,
    ODD_LD,
    FLOAT_ALPHA,
    ONE_SCALE_MODE,
    NO_SCALES,
    BOTH_E5M2,
} Variant;

// By columns: [1 3 5; 2 4 6] times [1 4; 2 5; 3 6] is [22 49; 28 64].
static const float values[] = {1, 2, 3, 4, 5, 6}, one = 1, zero = 0;

static void *typed_on_device(const float *from, int count, DType type) {
    char converted[sizeof values];
    dtype_convert(converted, type, from, DTYPE_F32, count);
    return on_device(converted, count * dtype_bytes(type));
}

static cublasHandle_t new_handle(unsigned math_mode) {
    cublasHandle_t handle;
    must(cublasCreate(&handle));
    must(cublasSetMathMode(handle, (cublasMath_t)math_mode));
    return handle;
}

static Outcome gemm(int variant) {
    float fine[6] = {1, 2, 3, 4, 5, 6 + 0x1p-12f};
    bool narrow = variant == BF16 || variant == MIXED_TYPES;
    cudaDataType type = narrow ? CUDA_R_16BF : CUDA_R_32F;
    const void *a =
        variant == HOST_OPERAND ? fine : typed_on_device(fine, 6, narrow ? DTYPE_BF16 : DTYPE_F32);
    void *b = typed_on_device(values, variant == PAST_THE_END ? 5 : 6, narrow ? DTYPE_BF16 : DTYPE_F32);
    void *c = variant == OUTPUT_ON_INPUT ? b : on_device(NULL, 8 * sizeof(float));
    int batch = variant == OUTPUT_ON_INPUT ? 1 : 2;
    must(cublasGemmStridedBatchedEx(new_handle(variant == TF32 ? CUBLAS_TF32_TENSOR_OP_MATH : 0), CUBLAS_OP_N,
                                    CUBLAS_OP_N, 2, 2, 3, &one, a, type, variant == SHORT_LD ? 1 : 2, 0, b,
                                    variant == MIXED_TYPES ? CUDA_R_32F : type, 3, 0, &zero, c, CUDA_R_32F, 2,
                                    variant == BATCH_ON_ITSELF ? 3 : 4, batch, CUBLAS_COMPUTE_32F,
                                    CUBLAS_GEMM_DEFAULT));
    float rest = narrow ? 0 : 0x1p-12f, expected[] = {22, 28 + 3 * rest, 49, 64 + 6 * rest};
    return device_holds((float *)c + 4, expected, sizeof expected);
}

// 1024 + 3 + 3 is 1030, which bf16 rounds to 1032. A sum kept in bf16 stays at 1024.
static Outcome long_sum(int math_mode) {
    enum { DEPTH = 768 };
    uint16_t terms[DEPTH] = {bf16_from_float(1024), [300] = bf16_from_float(3), [600] = bf16_from_float(3)};
    uint16_t ones[DEPTH], expected = bf16_from_float(1032);
    for (int i = 0; i < DEPTH; i++)
        ones[i] = bf16_from_float(1);
    void *sum = on_device(NULL, sizeof expected);
    must(cublasGemmStridedBatchedEx(new_handle(math_mode), CUBLAS_OP_T, CUBLAS_OP_T, 1, 1, DEPTH, &one,
                                    on_device(terms, sizeof terms), CUDA_R_16BF, DEPTH, 0,
                                    on_device(ones, sizeof ones), CUDA_R_16BF, 1, 0, &zero, sum, CUDA_R_16BF,
                                    1, 0, 1, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    return device_holds(sum, &expected, sizeof expected);
}

// By columns: the transpose of [1 3; 2 4], times [1 3; 2 4], plus (1, 2) in each column.
static Outcome matmul(int variant) {
    const float expected[] = {6, 13, 12, 27};
    const int32_t transpose = CUBLAS_OP_T, epilogue = CUBLASLT_EPILOGUE_BIAS;
    const uint64_t workspace_bytes = 1024;
    const float *a = on_device(values, sizeof values), *bias = a;
    float *d = on_device(NULL, sizeof expected);
    char *workspace = on_device(NULL, 2 * workspace_bytes);
    cublasLtHandle_t handle;
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t layout;
    cublasLtMatmulPreferenceOpaque_t preference;
    cublasLtMatmulHeuristicResult_t result;
    int count;
    must(cublasLtCreate(&handle));
    must(cublasLtMatrixLayoutInit(&layout, CUDA_R_32F, 2, 2, 2));
    must(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    must(cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_TRANSA, &transpose,
                                        variant == ATTRIBUTE_SIZE ? 1 : sizeof transpose));
    must(cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue,
                                        sizeof epilogue));
    must(cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias));
    must(cublasLtMatmulPreferenceInit(&preference));
    must(cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                              &workspace_bytes, sizeof workspace_bytes));
    must(cublasLtMatmulAlgoGetHeuristic(handle, &operation, &layout, &layout, &layout, &layout, &preference,
                                        1, &result, &count));
    must(count != 1);
    bias += variant == OTHER_ALIGNMENT_FOR_BIAS;
    must(cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias));
    must(cublasLtMatmul(handle, &operation, &one, a + (variant == UNDECLARED_ALIGNMENT), &layout, a, &layout,
                        &zero, d, &layout, d, &layout, &result.algo,
                        workspace + 16L * (variant == ODD_WORKSPACE),
                        workspace_bytes - (variant == SMALL_WORKSPACE), NULL));
    return device_holds(d, expected, sizeof expected);
}

// The transpose of a 4 x 4 matrix, times one column.
static Outcome int8_matmul(int variant) {
    const int8_t a[20] = {127, 127, 127, 127, -127, 1, 2, 3, 0, 0, 0, 1, 1, 0, 0, 0},
                 b[] = {127, 127, 127, -5};
    const int32_t expected[] = {47752, -15763, -5, 127}, whole_one = 1, whole_zero = 0;
    const int32_t transpose = variant == UNTRANSPOSED ? CUBLAS_OP_N : CUBLAS_OP_T;
    void *d = on_device(NULL, sizeof expected);
    cublasLtHandle_t handle;
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t left, right, out;
    cublasLtMatmulPreferenceOpaque_t preference;
    cublasLtMatmulHeuristicResult_t result;
    int count;
    must(cublasLtCreate(&handle));
    must(cublasLtMatrixLayoutInit(&left, CUDA_R_8I, 4, 4, variant == ODD_LD ? 5 : 4));
    must(cublasLtMatrixLayoutInit(&right, CUDA_R_8I, 4, 1, 4));
    must(cublasLtMatrixLayoutInit(&out, CUDA_R_32I, 4, 1, 4));
    must(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32I,
                                variant == MIXED_TYPES ? CUDA_R_32F : CUDA_R_32I));
    must(cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_TRANSA, &transpose,
                                        sizeof transpose));
    must(cublasLtMatmulPreferenceInit(&preference));
    must(cublasLtMatmulAlgoGetHeuristic(handle, &operation, &left, &right, &out, &out, &preference, 1,
                                        &result, &count));
    must(cublasLtMatmul(handle, &operation, variant == FLOAT_ALPHA ? (const void *)&one : &whole_one,
                        on_device(a, sizeof a), &left, on_device(b, sizeof b), &right, &whole_zero, d, &out,
                        d, &out, &result.algo, NULL, 0, NULL));
    return device_holds(d, expected, sizeof expected);
}

// Row i of the result is A's first element in column i, times B's, times both scales. The rest are zero.
static Outcome fp8_matmul(int variant) {
    enum { DEPTH = 16, ONE = 0x38, MINUS_THREE = 0xc4, LARGEST = 0x7e, LEAST = 0x01 };
    const uint8_t a[5 * DEPTH] = {ONE, [DEPTH] = MINUS_THREE, [2 * DEPTH] = LARGEST, [3 * DEPTH] = LEAST},
                        b[DEPTH] = {MINUS_THREE};
    const float expected[] = {-1.5f, 9, -2016, -6.0f / 512}, half = 0.5f;
    const void *a_scales = variant == NO_SCALES ? NULL : on_device(values, 4 * sizeof(float)),
               *b_scales = on_device(&half, sizeof half);
    const int32_t transpose = variant == UNTRANSPOSED ? CUBLAS_OP_N : CUBLAS_OP_T, mode = SCALE_OUTER_VECTOR;
    cudaDataType type = variant == BOTH_E5M2 ? CUDA_R_8F_E5M2
                        : variant == BF16    ? CUDA_R_16BF
                                             : CUDA_R_8F_E4M3;
    void *d = on_device(NULL, sizeof expected);
    cublasLtHandle_t handle;
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t left, right, out;
    cublasLtMatmulPreferenceOpaque_t preference;
    cublasLtMatmulHeuristicResult_t result;
    int count;
    must(cublasLtCreate(&handle));
    must(variant == UNTRANSPOSED
             ? cublasLtMatrixLayoutInit(&left, type, 4, DEPTH, DEPTH)
             : cublasLtMatrixLayoutInit(&left, type, DEPTH, 4, variant == ODD_LD ? DEPTH + 4 : DEPTH));
    must(cublasLtMatrixLayoutInit(&right, type, DEPTH, 1, DEPTH));
    must(cublasLtMatrixLayoutInit(&out, CUDA_R_32F, 4, 1, 4));
    must(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    must(cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_TRANSA, &transpose,
                                        sizeof transpose));
    for (int i = 0; i < (variant == ONE_SCALE_MODE ? 1 : 2); i++) {
        must(cublasLtMatmulDescSetAttribute(&operation, DESC_A_SCALE_MODE + i, &mode, sizeof mode));
        must(cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER + i,
                                            (const void *)(i ? &b_scales : &a_scales), sizeof a_scales));
    }
    must(cublasLtMatmulPreferenceInit(&preference));
    must(cublasLtMatmulAlgoGetHeuristic(handle, &operation, &left, &right, &out, &out, &preference, 1,
                                        &result, &count));
    must(cublasLtMatmul(handle, &operation, &one, on_device(a, sizeof a), &left, on_device(b, sizeof b),
                        &right, &zero, d, &out, d, &out, &result.algo, NULL, 0, NULL));
    return device_holds(d, expected, sizeof expected);
}

const Scenario product_scenarios[] = {
    {"a batch of products", gemm, PLAIN, RIGHT},
    {"a bf16 product", gemm, BF16, RIGHT},
    {"a bf16 product on Turing", gemm, BF16, REFUSED, "bf16 needs sm_80", "DIT_SIM_GPU=rtx-8000"},
    {"bf16 times fp32", gemm, MIXED_TYPES, REFUSED, "no product of bf16 and fp32"},
    {"a short leading dimension", gemm, SHORT_LD, REFUSED, "leading dimension 1"},
    {"an operand on the host", gemm, HOST_OPERAND, STOPPED, "is host memory"},
    {"an operand past its allocation", gemm, PAST_THE_END, STOPPED, "not within one live allocation"},
    {"an output over an input", gemm, OUTPUT_ON_INPUT, STOPPED, "B overlaps the output"},
    {"outputs of a batch that overlap", gemm, BATCH_ON_ITSELF, STOPPED, "outputs 0 and 1"},
    {"fp32 with TF32 allowed", gemm, TF32, WRONG},
    {"a long bf16 sum", long_sum, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, RIGHT},
    {"a long bf16 sum, with bf16 partial sums allowed", long_sum, CUBLAS_DEFAULT_MATH, WRONG},
    {"cuBLASLt with a bias", matmul, PLAIN, RIGHT},
    {"an alignment that the heuristic was not told", matmul, UNDECLARED_ALIGNMENT, REFUSED, "A aligned to"},
    {"a bias less aligned than at the heuristic", matmul, OTHER_ALIGNMENT_FOR_BIAS, REFUSED,
     "bias aligned to"},
    {"too small a workspace", matmul, SMALL_WORKSPACE, REFUSED, "1024 bytes of workspace"},
    {"a misaligned workspace", matmul, ODD_WORKSPACE, REFUSED, "aligned to 256"},
    {"an attribute of the wrong size", matmul, ATTRIBUTE_SIZE, REFUSED, "takes 4 bytes, not 1"},
    {"an int8 product on Turing", int8_matmul, PLAIN, RIGHT, NULL, "DIT_SIM_GPU=rtx-8000"},
    {"int8 in another layout", int8_matmul, UNTRANSPOSED, REFUSED, "A transposed"},
    {"int8 with an odd leading dimension", int8_matmul, ODD_LD, REFUSED, "multiples of 4"},
    {"int32 sums with an fp32 scale type", int8_matmul, MIXED_TYPES, REFUSED, "int32 alpha and beta"},
    {"int32 sums with an fp32 alpha", int8_matmul, FLOAT_ALPHA, REFUSED, "0 or 1"},
    {"an fp8 product", fp8_matmul, PLAIN, RIGHT},
    {"outer-vector scales on Ada", fp8_matmul, PLAIN, REFUSED, "need sm_90", "DIT_SIM_GPU=l40s"},
    {"outer-vector scales in cuBLAS 12.0", fp8_matmul, PLAIN, REFUSED, "unknown to this version",
     "DIT_SIM_FAULT=old-toolkit"},
    {"outer-vector scales for A alone", fp8_matmul, ONE_SCALE_MODE, REFUSED, "both A and B"},
    {"a scale mode without its scales", fp8_matmul, NO_SCALES, REFUSED, "need addresses"},
    {"scales on a bf16 product", fp8_matmul, BF16, REFUSED, "only fp8 products"},
    {"e5m2 times e5m2", fp8_matmul, BOTH_E5M2, REFUSED, "one of them e4m3"},
    {"fp8 in another layout", fp8_matmul, UNTRANSPOSED, REFUSED, "A transposed"},
    {"fp8 with an odd leading dimension", fp8_matmul, ODD_LD, REFUSED, "multiples of 16 bytes"},
    {0},
};
