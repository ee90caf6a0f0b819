// The weight store: every frozen weight and trained parameter that graphs name. Graphs hold handles into it,
// never addresses.
#pragma once

#include "base/dtype.h"

typedef struct TensorFiles TensorFiles;
typedef struct WeightStore WeightStore;

// How the segments' tensors make up one matrix.
typedef enum {
    LAYOUT_MATRIX, // each is [rows, cols]; they are stacked
    LAYOUT_VECTOR, // each is [rows]; they are joined into one row
    LAYOUT_CONV,   // one [rows, cols / 9, 3, 3], reordered so that channels come last
} WeightLayout;

// Arrays that have an element for each element of each parameter, all at the same offsets.
typedef enum {
    STATE_WORKING, // what products read
    STATE_MASTER,  // fp32; absent when the working copy is fp32 itself
    STATE_GRADIENT,
    STATE_MOMENT1,
    STATE_MOMENT2,
    STATE_COUNT
} StateKind;
