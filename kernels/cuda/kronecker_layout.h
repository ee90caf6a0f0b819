// How a LoKr's op is divided into cuBLAS's batches. A gradient's products go to the workspace, where later
// batches add to them, and are summed at the end.
#pragma once

#include "kernels/kronecker.h"

typedef struct {
    GemmBatch batch;
    int64_t at_once; // products in one launch
    int64_t launches;
    int64_t bytes; // of the workspace; 0 if the products go straight to the output
} KroneckerLayout;

KroneckerLayout kronecker_layout(const OpCall *call);
