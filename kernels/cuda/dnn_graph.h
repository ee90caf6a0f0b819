// A graph of cuDNN's primitive operations, and its execution plan.
//
//     DnnGraph *g = dnn_graph_new(library);
//     DnnTensor a = dnn_operand(g, 0, a_shape, type), b = dnn_operand(g, 1, b_shape, type);
//     dnn_matmul(g, a, b, (DnnLengths){0}, dnn_operand(g, 2, c_shape, type));
//     if (dnn_graph_plan(g, room_bytes)) dnn_graph_run(g, (void *[]){a_data, b_data, c_data}, workspace);
//
// The building calls keep their first failure for dnn_graph_plan. Arithmetic is fp32.
#pragma once

#include "kernels/cuda/dnn_library.h"

#include <stdbool.h>

enum { DNN_RANK = 4 };

typedef struct {
    int64_t sizes[DNN_RANK], strides[DNN_RANK];
} DnnShape;

DnnShape dnn_dense(int64_t batch, int64_t heads, int64_t rows, int64_t cols);
DnnShape dnn_transposed(DnnShape shape); // the same memory

typedef struct DnnGraph DnnGraph;
typedef cudnnBackendDescriptor_t DnnTensor;

// Shortens a product of [m, k] and [k, n] for each sample. Each is NULL, or an int32 operand of
// [batch, 1, 1, 1].
typedef struct {
    DnnTensor m, n, k;
} DnnLengths;

DnnGraph *dnn_graph_new(const DnnLibrary *library);
void dnn_graph_free(DnnGraph *g); // accepts NULL

// `slot` is its place among the addresses of a run. An operand is on the device, aligned to 16 bytes, and a
// scalar is a float on the host. An intermediate is never stored.
DnnTensor dnn_operand(DnnGraph *g, int slot, DnnShape shape, DType type);
DnnTensor dnn_scalar(DnnGraph *g, int slot);
DnnTensor dnn_intermediate(DnnGraph *g, DnnShape shape, DType type);

// Each returns `out`. `y` is NULL for a function of x alone.
DnnTensor dnn_pointwise(DnnGraph *g, cudnnPointwiseMode_t mode, DnnTensor x, DnnTensor y, DnnTensor out);
DnnTensor dnn_reduce(DnnGraph *g, cudnnReduceTensorOp_t how, DnnTensor x, DnnTensor out);
DnnTensor dnn_matmul(DnnGraph *g, DnnTensor a, DnnTensor b, DnnLengths lengths, DnnTensor out);
DnnTensor dnn_view(DnnGraph *g, DnnTensor x, DnnTensor out);
// out = condition ? x : y
DnnTensor dnn_select(DnnGraph *g, DnnTensor condition, DnnTensor x, DnnTensor y, DnnTensor out);

// Each returns a new intermediate of x's shape, which is `shape`: each element's index along an axis, or the
// result of a comparison or a logical operation.
DnnTensor dnn_index(DnnGraph *g, DnnTensor x, DnnShape shape, int64_t axis);
DnnTensor dnn_condition(DnnGraph *g, cudnnPointwiseMode_t mode, DnnTensor x, DnnTensor y, DnnShape shape);

// Takes the first engine that the heuristic offers which compiles and needs at most `room_bytes` of
// workspace. That may take seconds, and touches no device memory.
bool dnn_graph_plan(DnnGraph *g, int64_t room_bytes);
bool dnn_graph_run(DnnGraph *g, void *const *addresses, void *workspace);
