// A static graph of ops, for one shape of its inputs. A model is a function that builds one; nothing is
// computed, read or allocated on a device here, so building cannot fail. Wrong shapes are bugs, and are
// asserted.
//
//     Graph *g = graph_create(store, "text_encoder", DTYPE_BF16);
//     Tensor x = graph_input(g, "x", DTYPE_BF16, tokens, width);
//     graph_scope(g, "layers.%d.", i);
//     graph_output(g, "y", graph_linear(g, x, "mlp.fc1", 4 * width, NO_TENSOR));
//
// engine/graph/layers.h has the builders that models call. engine/runtime.h plans and runs graphs.
#pragma once

#include "engine/weights/weights.h"
#include "kernels/ops.h"

// A rectangle of one of the graph's buffers. Buffer 0 means no tensor.
typedef struct {
    int buffer;
    int64_t row, col, rows, cols;
} Tensor;
#define NO_TENSOR ((Tensor){0})

typedef struct Graph Graph;

// `component` names the files that its weights come from. `type` is that of products and activations. The
// store outlives the graph, and graphs that share it share their weights and parameters.
Graph *graph_create(WeightStore *store, const char *component, DType type);
void graph_destroy(Graph *g);
DType graph_type(const Graph *g);
// For values that may exceed fp16's largest, 65,504: fp32 in an fp16 graph, and otherwise the graph's type.
DType graph_wide_type(const Graph *g);
// Makes an empty fp16 graph fp32, for a model that overflows in fp16.
void graph_avoid_fp16(Graph *g);
DType tensor_type(const Graph *g, Tensor t);

// Slices share memory with the whole. To concatenate, make the whole and let producers write its slices.
Tensor tensor_rows(Tensor t, int64_t first, int64_t count);
Tensor tensor_cols(Tensor t, int64_t first, int64_t count);

Tensor graph_tensor(Graph *g, DType type, int64_t rows, int64_t cols);
// The host writes every input before each run, and may read outputs after it. An output is a whole buffer.
Tensor graph_input(Graph *g, const char *name, DType type, int64_t rows, int64_t cols);
void graph_output(Graph *g, const char *name, Tensor t);
DType graph_input_type(const Graph *g, const char *name);

// Sets the prefix of the weight names that follow.
void graph_scope(Graph *g, const char *format, ...) __attribute__((format(printf, 2, 3)));
const char *graph_scope_name(const Graph *g);

// One layer's rows in a weight that joins several layers, such as q, k and v.
typedef struct {
    const char *name;
    int64_t rows;
} Segment;

// A frozen weight, converted to `type` as it is loaded. The file's tensor is [rows, cols], [1, rows, cols], a
// convolution's kernel [rows, c, h, w] with c * h * w = cols, or [cols] if rows is 1.
Tensor graph_weight(Graph *g, const char *name, DType type, int64_t rows, int64_t cols);
// The same for a matrix that is computed. Constants of one name are one weight.
Tensor graph_constant(Graph *g, const char *name, DType type, int64_t rows, int64_t cols, Constant constant);
// A layer's weight, frozen unless graph_train_weights was called. It joins one tensor of the files for each
// segment, named scope + segment.name + suffix, as the layout describes.
Tensor graph_joined_weight(Graph *g, const Segment *segments, int count, const char *suffix,
                           WeightLayout layout, DType type, int64_t cols);
// The same for a matrix from another component's files, in the graph's type. It is never trained or
// quantized.
Tensor graph_weight_from(Graph *g, const char *component, const Segment *segments, int count,
                         const char *suffix, int64_t cols);

// From now on, layers' weights are parameters that start from their files' values.
void graph_train_weights(Graph *g);
// Makes a weight or parameter of another graph of the same store usable in this one.
Tensor graph_borrow(Graph *g, const Graph *from, Tensor t);

Parameters *graph_parameters(Graph *g);

// Declares a trained matrix, and returns its working copy. The scope's prefix is not added to `key`.
Tensor graph_parameter(Graph *g, const char *key, int64_t rows, int64_t cols);
// Declares a trained vector, and returns its master, so that it is read without rounding to the working
// copy's type.
Tensor graph_master_vector(Graph *g, const char *key, int64_t length);
// Names a slice of a parameter for files and optimizers, and returns its number among the trained tensors. In
// a file it is a vector if `is_vector`, else [rows, cols].
int graph_name_trained(Graph *g, Tensor slice, const char *name, bool is_vector);

// For optimizers, once every parameter is declared: one trained tensor's part of a state, and an auxiliary
// state.
Tensor graph_state_of(Graph *g, StateKind kind, DType type, const TrainedTensor *tensor);
Tensor graph_aux_state(Graph *g, const char *name, DType type, int64_t rows, int64_t cols);

typedef struct {
    OpKind kind;
    OpParams params;
    Tensor in[OP_MAX_INPUTS], out[OP_MAX_OUTPUTS];
} Op;
void graph_add_op(Graph *g, const Op *op);
int graph_op_count(const Graph *g);

// The ops between these calls are a block, the unit of activation checkpointing: the planner may recompute
// its activations instead of keeping them. Only the linear layers inside a block are quantized on request.
void graph_begin_block(Graph *g);
void graph_end_block(Graph *g);

// The weights that only such graphs read are resident only in memory that nothing else needs.
void graph_set_runs_rarely(Graph *g);

// A trained LoRA on some of a linear layer's segments, with the operands of OP_LORA_DOWN and the B matrices.
typedef struct {
    LoraParams params; // without segments, there is none
    Tensor a, b[LORA_MAX_SEGMENTS];
    Tensor keys; // for dropout, or NO_TENSOR
} Lora;

// A linear layer that is being built: y = x weight^T + bias, plus the LoRA's term.
typedef struct {
    const Segment *segments;
    int count;
    bool has_bias;
    Tensor x, weight, y; // a uint8 weight is quantized, and only graph_times_weight can multiply with it
    Lora lora;           // for the hook to set
} Linear;

// From now on the hook builds each linear layer, so that an adapter can add its own ops.
typedef void (*LinearHook)(void *adapter, Graph *g, const Linear *linear);
void graph_set_linear_hook(Graph *g, LinearHook hook, void *adapter);

// In autodiff.c. Appends the ops that add the gradient of the sum of `loss`, times `scale` (fp32 [1, 1], or
// NO_TENSOR), to STATE_GRADIENT. `loss` is the result of graph_squared_error. Only gradients that reach a
// parameter are built.
void graph_backward(Graph *g, Tensor loss, Tensor scale);

enum { EVERY_RANK = -1 };

// For sharded optimizers: the ops that follow run only on `rank`, until the next call. State that they write
// is kept only there, except the working copy, which is broadcast: after the update, or before each use if
// the planner shards it. An activation that several ranks write parts of is all-reduced before an op of
// EVERY_RANK reads it.
void graph_set_owner(Graph *g, int rank);

// In autodiff.c, for fusing the optimizer into the backward pass. Call it after graph_backward: it calls
// `add_ops` once for each parameter, and inserts those ops just after the last one that uses the parameter or
// its gradient.
typedef void (*ParameterHook)(void *context, int parameter);
void graph_insert_updates(Graph *g, ParameterHook add_ops, void *context);
