// cuBLASLt's outer-vector scales for fp8 products. The library that loads may be later than the headers, and
// those before 12.9 lack these names.
#pragma once

#include <cublasLt.h>

enum { FIRST_VECTOR_SCALES_VERSION = 120900 };
enum { DESC_A_SCALE_MODE = 31, DESC_B_SCALE_MODE = 32, SCALE_OUTER_VECTOR = 3 };

#if CUBLAS_VERSION >= 120900
_Static_assert(DESC_A_SCALE_MODE == (int)CUBLASLT_MATMUL_DESC_A_SCALE_MODE &&
                   DESC_B_SCALE_MODE == (int)CUBLASLT_MATMUL_DESC_B_SCALE_MODE &&
                   SCALE_OUTER_VECTOR == (int)CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F,
               "the values are cublasLt.h's");
#endif
