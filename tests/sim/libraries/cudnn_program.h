// A cuDNN graph as plain values, which the stand-in interprets one operation at a time.
#pragma once

#include "base/dtype.h"

#include <cudnn.h>
#include <stdatomic.h>
#include <stdbool.h>

enum { SIM_RANK = 4, SIM_MOST_TENSORS = 56, SIM_MOST_OPERATIONS = 36, SIM_NO_TENSOR = -1 };

struct cudnnContext {
    cudaStream_t stream;
    atomic_bool in_use;
};

// Stops the process if another thread is using the handle. A call that is slow on a GPU keeps it a moment.
void sim_cudnn_use(const char *call, cudnnHandle_t handle, bool is_slow);

typedef struct {
    int64_t id, alignment, sizes[SIM_RANK], strides[SIM_RANK];
    DType type; // intermediate indices and conditions are kept in fp32
    bool is_virtual, by_value;
    void *data;  // for a run, of a tensor that is neither
    float value; // for a run, of a tensor by value
} SimTensor;

typedef struct {
    cudnnBackendDescriptorType_t kind;
    int mode; // of a pointwise operation or a reduction
    int axis; // of an index
    // Among the tensors. All but x and out may be SIM_NO_TENSOR.
    int x, y, condition, out;
    int rows, cols, depth; // of a product, for each sample
} SimOperation;

// Each operation comes after those that it reads from.
typedef struct {
    SimTensor tensors[SIM_MOST_TENSORS];
    SimOperation operations[SIM_MOST_OPERATIONS];
    int tensor_count, operation_count;
    DType product_type; // to which the operands of every product are rounded
    // As Hopper's backward kernel does when its last tile of keys is half full (cudnn-frontend PR 628).
    // A padding mask is not trusted to prevent it.
    bool leaves_keys_unmasked;
    void *workspace; // for a run, and filled with poison
    int64_t workspace_bytes;
} SimProgram;

// Elements from the first to just past the last.
int64_t sim_tensor_span(const SimTensor *tensor);
// A SimWork's function, for a SimProgram.
void sim_program_run(const void *program);
