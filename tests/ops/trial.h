// Runs a problem on a device, through kernels/device.h alone.
#pragma once

#include "kernels/device.h"
#include "tests/ops/problem.h"

typedef enum {
    LAYOUT_DENSE,
    LAYOUT_PADDED, // a slice of a wider matrix, with every row aligned to 16 bytes
    LAYOUT_ODD,    // an odd stride, and aligned to the element only
    LAYOUT_MIXED,  // one operand odd and the rest padded, so that a fast path must look at them all
    LAYOUT_FAR,    // the last row is more than 2^31 elements from the first
    LAYOUT_COUNT
} Layout;

// LAYOUT_FAR takes this much address space on the device, and touches little of it.
#define FAR_BYTES (((int64_t)8 << 30) + ((int64_t)256 << 20))

typedef struct {
    Device *device;
    Layout layout;
    unsigned variation; // chooses LAYOUT_MIXED's odd operand
    uint8_t poison;     // fills the guards, the gaps between rows, the outputs and the workspace
    void *far_memory;   // FAR_BYTES on the device
} Trial;

// Fails when an output is wrong or anything else has changed. `digest` is a hash of the outputs' bits.
bool trial_run(const Trial *trial, const Problem *problem, uint64_t *digest, Error *error);
