// Products through oneDNN 2 or 3, which reaches the bf16 instructions of AVX-512 and AMX. The library is
// optional, and is loaded only where it is used.
#pragma once

#include "kernels/ops.h"

typedef struct OneDnn OneDnn;

// NULL without the library. The result lasts as long as the process, and takes the types last asked for.
const OneDnn *onednn_load(bool fp32, bool bf16);
bool onednn_takes(const OneDnn *library, DType type); // accepts NULL

// c = a b, with c in fp32.
typedef struct {
    Matrix a, b, c;
    bool transpose_a, transpose_b;
    void *scratch;
    int64_t scratch_bytes;
} LibraryProduct;

// On the calling thread alone. False where the library has no fast way that fits the scratch.
bool onednn_multiply(const OneDnn *library, const LibraryProduct *product);
