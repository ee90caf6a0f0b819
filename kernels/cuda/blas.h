// Matrix products. cuBLASLt takes each one with its first heuristic result; where it has none, or fails its
// trial, cublasGemmStridedBatchedEx does, or for int8 a kernel of int8.h. fp8 has no such path.
#pragma once

#include "kernels/cuda/gpu.h"

// `count` products as OP_GEMM defines them. Only a single product takes a bias.
typedef struct {
    Matrix a, b, bias, out;
    GemmParams params;
    int64_t count;
    int64_t a_step, b_step, out_step; // elements from one product's matrix to the next one's
    Matrix sums;                      // ? fp32 [gemm_sums_rows, out's columns]
    // With scales, it is a single a b^T of e4m3 bytes, in which each row of either has its own factor.
    struct {
        float *a_scales, *b_scales;
        bool b_is_e5m2;
    } fp8;
} Product;

static inline bool product_is_fp8(const Product *p) {
    return p->fp8.a_scales;
}

// Then it is a single, plain a b^T of signed bytes, and gives int32.
static inline bool product_is_int8(const Product *p) {
    return p->a.type == DTYPE_U8 && !product_is_fp8(p);
}

static inline const char *product_type_name(const Product *p) {
    return product_is_fp8(p) ? "fp8" : product_is_int8(p) ? "int8" : dtype_name(p->a.type);
}

static inline int64_t product_depth(const Product *p) {
    return p->params.transpose_a ? p->a.rows : p->a.cols;
}

// An OP_GEMM. Its low-rank term becomes more depth, in the margins that gpu_fill_margins writes.
Product gemm_product(const OpCall *gemm);

bool blas_open(Gpu *gpu, Error *error);
void blas_close(struct Blas *blas); // accepts NULL

typedef bool ProductFunction(Gpu *gpu, const Product *product, Error *error);
ProductFunction blas_multiply;
// Gives a product of a new shape, layout or alignment its trial, which overwrites the operands.
ProductFunction blas_warm_up;
// Whether cuBLASLt takes it. Otherwise an fp8 product cannot be made.
bool blas_takes(Gpu *gpu, const Product *product);
