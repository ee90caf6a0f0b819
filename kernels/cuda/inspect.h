// Checks a library's results on the device, so that nothing large is copied to the host.
//
// A trial of a library call has three steps: prepare, make the call, compare. To prepare is to fill the
// operands with noise, and to work out a sample of the outputs in fp64.
#pragma once

#include "kernels/cuda/blas.h"

bool inspect_open(Gpu *gpu, Error *error);

// Noise within `largest` of zero, or any bytes. `m` may be absent.
bool inspect_fill(Gpu *gpu, Matrix m, float largest, uint64_t seed, Error *error);

bool inspect_prepare_product(Gpu *gpu, const Product *product, Error *error);
bool inspect_prepare_conv(Gpu *gpu, const OpCall *call, Error *error);
// With no bias. A call with key counts may need several rounds, each a trial with other counts.
int inspect_attention_rounds(const OpCall *call);
bool inspect_prepare_attention(Gpu *gpu, const OpCall *call, int round, Error *error);

// These wait for the compute stream.
bool inspect_compare_attention(Gpu *gpu, const OpCall *call, bool *right, Error *error); // every output
bool inspect_compare(Gpu *gpu, const Matrix *out, bool *right, Error *error);
bool inspect_finite(Gpu *gpu, const Matrix *m, bool *finite, Error *error);
bool inspect_hash(Gpu *gpu, const Matrix *m, uint32_t *hash, Error *error); // of every value's bits
