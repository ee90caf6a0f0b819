// A graph's buffers and nodes, for the rest of the engine. Code outside the engine uses graph.h.
#pragma once

#include "engine/graph/graph.h"

typedef enum { BUFFER_ACTIVATION, BUFFER_INPUT, BUFFER_OUTPUT, BUFFER_WEIGHT, BUFFER_STATE } BufferKind;

// A matrix. Tensors are rectangles of it.
typedef struct {
    BufferKind kind;
    DType type;
    int64_t rows, cols;
    const char *name;      // of an input or output
    int weight;            // the store's handle
    StateKind state;       // of a BUFFER_STATE
    int64_t first_element; // within that state
    int64_t margin;        // of an activation: spare columns after each row. A weight's are in the store
} Buffer;

// An op, and its place in the graph.
typedef struct {
    Op op;
    int block; // from 1; 0 outside the blocks
    bool backward;
    int owner; // the rank that runs it, or EVERY_RANK
    // For a base GEMM that accumulates onto an adapter's output: the number of the adapter's ops just before
    // it. Autodiff differentiates those first, so that the base GEMM accumulates in the backward pass too.
    int adapter_op_count;
    // Variants of it, by their numbers among the nodes, or 0.
    int fused;    // does the work of the previous node too
    int uncopied; // for a block that recomputes nothing; or DROPPED, if such a block does without this node
} Node;

enum { DROPPED = -1 };

struct Graph {
    WeightStore *store;
    const char *component, *scope;
    DType type;
    Buffer *buffers; // entry 0 is unused
    int buffer_count;
    Node *nodes; // in running order, the backward ones last; then the variants, which the count leaves out
    int node_count, variant_count;
    int block_count, current_block, current_owner;
    bool has_backward; // from the start of graph_backward on; new nodes are then backward ones
    bool runs_rarely, trains_weights;
    LinearHook linear_hook;
    void *adapter;
};

// In fusion.c. Gives the nodes their variants, after which no op may be added.
void graph_add_variants(Graph *g);

// How many elements two rectangles have in common, whatever their buffers.
int64_t tensor_overlap(Tensor a, Tensor b);

// Returns the whole of the new buffer.
Tensor graph_add_buffer(Graph *g, Buffer buffer);
// A linear layer's matrix; it is quantized if its type is uint8.
Tensor graph_linear_weight(Graph *g, const Segment *segments, int count, int64_t inputs);
// Another form of the whole matrix that a quantized weight, or a slice of one, belongs to.
Tensor graph_weight_form(Graph *g, Tensor quantized, WeightForm form);
// The input or output of this name, which must exist.
int graph_find_buffer(const Graph *g, BufferKind kind, const char *name);

static inline int64_t buffer_bytes(const Buffer *buffer) {
    return buffer->rows * (buffer->cols + buffer->margin) * dtype_bytes(buffer->type);
}

// Elements from one row to the next.
static inline int64_t buffer_stride(const Graph *g, const Buffer *buffer) {
    return buffer->cols +
           (buffer->kind == BUFFER_WEIGHT ? g->store->weights[buffer->weight].margin_cols : buffer->margin);
}

// Operands are an op's inputs and outputs under one index, inputs first.
enum { OP_MAX_OPERANDS = OP_MAX_INPUTS + OP_MAX_OUTPUTS };

static inline Tensor op_operand(const Op *op, int index) {
    return index < OP_MAX_INPUTS ? op->in[index] : op->out[index - OP_MAX_INPUTS];
}

// The op as a device takes it, with no addresses yet.
OpCall graph_describe_call(const Graph *g, const Op *op);
