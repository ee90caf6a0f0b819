#include "engine/graph/graph_internal.h"

#include "base/memory.h"
#include "engine/graph/margins.h"

#include <assert.h>
#include <stdarg.h>

Graph *graph_create(WeightStore *store, const char *component, DType type) {
    Graph *g = NEW(Graph, 1);
    *g = (Graph){store, pool_copy(&store->strings, component), "", type, .current_owner = EVERY_RANK};
    graph_add_buffer(g, (Buffer){0});
    return g;
}

void graph_destroy(Graph *g) {
    free(g->buffers);
    free(g->nodes);
    free(g);
}

DType graph_type(const Graph *g) {
    return g->type;
}

DType graph_wide_type(const Graph *g) {
    return g->type == DTYPE_F16 ? DTYPE_F32 : g->type;
}

void graph_avoid_fp16(Graph *g) {
    assert(g->buffer_count == 1);
    g->type = graph_wide_type(g);
}

DType tensor_type(const Graph *g, Tensor t) {
    return g->buffers[t.buffer].type;
}

Tensor tensor_rows(Tensor t, int64_t first, int64_t count) {
    assert(first >= 0 && count > 0 && first + count <= t.rows);
    return (Tensor){t.buffer, t.row + first, t.col, count, t.cols};
}

Tensor tensor_cols(Tensor t, int64_t first, int64_t count) {
    assert(first >= 0 && count > 0 && first + count <= t.cols);
    return (Tensor){t.buffer, t.row, t.col + first, t.rows, count};
}

int64_t tensor_overlap(Tensor a, Tensor b) {
    int64_t rows = min_i64(a.row + a.rows, b.row + b.rows) - max_i64(a.row, b.row);
    int64_t cols = min_i64(a.col + a.cols, b.col + b.cols) - max_i64(a.col, b.col);
    return rows > 0 && cols > 0 ? rows * cols : 0;
}

Tensor graph_add_buffer(Graph *g, Buffer buffer) {
    APPEND(g->buffers, g->buffer_count, buffer);
    return (Tensor){.buffer = g->buffer_count - 1, .rows = buffer.rows, .cols = buffer.cols};
}

int graph_find_buffer(const Graph *g, BufferKind kind, const char *name) {
    for (int i = 1; i < g->buffer_count; i++)
        if (g->buffers[i].kind == kind && strcmp(g->buffers[i].name, name) == 0)
            return i;
    assert(!"the graph has no such input or output");
    return 0;
}

DType graph_input_type(const Graph *g, const char *name) {
    return g->buffers[graph_find_buffer(g, BUFFER_INPUT, name)].type;
}

Tensor graph_tensor(Graph *g, DType type, int64_t rows, int64_t cols) {
    assert(rows > 0 && cols > 0);
    return graph_add_buffer(g, (Buffer){.kind = BUFFER_ACTIVATION, .type = type, .rows = rows, .cols = cols});
}

static void make_io(Graph *g, Tensor t, BufferKind kind, const char *name) {
    Buffer *buffer = &g->buffers[t.buffer];
    assert(buffer->kind == BUFFER_ACTIVATION && t.rows == buffer->rows && t.cols == buffer->cols);
    buffer->kind = kind;
    buffer->margin = 0;
    buffer->name = pool_copy(&g->store->strings, name);
}

Tensor graph_input(Graph *g, const char *name, DType type, int64_t rows, int64_t cols) {
    Tensor t = graph_tensor(g, type, rows, cols);
    make_io(g, t, BUFFER_INPUT, name);
    return t;
}

void graph_output(Graph *g, const char *name, Tensor t) {
    make_io(g, t, BUFFER_OUTPUT, name);
}

void graph_scope(Graph *g, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g->scope = pool_keep(&g->store->strings, string_vformat(format, arguments));
    va_end(arguments);
}

const char *graph_scope_name(const Graph *g) {
    return g->scope;
}

static Weight describe_weight(const Graph *g, const Segment *segments, int count, const char *suffix,
                              WeightLayout layout, DType type, int64_t cols) {
    assert(count <= WEIGHT_MAX_PARTS);
    Weight weight = {.component = g->component,
                     .layout = layout,
                     .type = type,
                     .cols = layout == LAYOUT_VECTOR ? 1 : cols,
                     .part_count = count};
    for (int i = 0; i < count; i++) {
        weight.parts[i].name = string_format("%s%s%s", g->scope, segments[i].name, suffix);
        weight.parts[i].rows = segments[i].rows;
        weight.rows += segments[i].rows;
    }
    return weight;
}

static Tensor frozen_weight(Graph *g, int handle) {
    const Weight *w = &g->store->weights[handle];
    bool is_vector = w->layout == LAYOUT_VECTOR;
    return graph_add_buffer(g, (Buffer){BUFFER_WEIGHT, w->type, is_vector ? 1 : w->rows,
                                        is_vector ? w->rows : w->cols, .weight = handle});
}

// A layer's trained weight is read from the working copy, in the graph's type. An op that needs another type
// gets a cast.
static Tensor trained_weight(Graph *g, Weight weight) {
    int handle = weights_declare(g->store, weight);
    Weight *w = &g->store->weights[handle];
    bool is_vector = w->layout == LAYOUT_VECTOR;
    assert(w->layout != LAYOUT_CONV);
    Tensor whole =
        graph_parameter(g, w->parts[0].name, is_vector ? 1 : w->rows, is_vector ? w->rows : w->cols);
    for (int64_t i = 0, first = 0; i < w->part_count; first += w->parts[i++].rows) {
        Tensor part = (is_vector ? tensor_cols : tensor_rows)(whole, first, w->parts[i].rows);
        graph_name_trained(g, part, w->parts[i].name, is_vector);
    }
    w->is_trained = true;
    w->first_element = g->buffers[whole.buffer].first_element;
    if (w->type == g->type)
        return whole;
    Tensor converted = graph_tensor(g, w->type, whole.rows, whole.cols);
    // A gated add with only this operand is a converting copy.
    graph_add_op(g, &(Op){OP_GATED_ADD, .in = {NO_TENSOR, whole}, .out = {converted}});
    return converted;
}

Tensor graph_weight(Graph *g, const char *name, DType type, int64_t rows, int64_t cols) {
    Segment whole = {name, rows == 1 ? cols : rows};
    Weight weight = describe_weight(g, &whole, 1, "", rows == 1 ? LAYOUT_VECTOR : LAYOUT_MATRIX, type, cols);
    return frozen_weight(g, weights_declare(g->store, weight));
}

Tensor graph_constant(Graph *g, const char *name, DType type, int64_t rows, int64_t cols, Constant constant) {
    Weight weight = describe_weight(g, &(Segment){name, rows}, 1, "", LAYOUT_MATRIX, type, cols);
    weight.constant = constant;
    return frozen_weight(g, weights_declare(g->store, weight));
}

Tensor graph_joined_weight(Graph *g, const Segment *segments, int count, const char *suffix,
                           WeightLayout layout, DType type, int64_t cols) {
    Weight weight = describe_weight(g, segments, count, suffix, layout, type, cols);
    return g->trains_weights ? trained_weight(g, weight)
                             : frozen_weight(g, weights_declare(g->store, weight));
}

Tensor graph_weight_from(Graph *g, const char *component, const Segment *segments, int count,
                         const char *suffix, int64_t cols) {
    Weight weight = describe_weight(g, segments, count, suffix, LAYOUT_MATRIX, g->type, cols);
    weight.component = component;
    return frozen_weight(g, weights_declare(g->store, weight));
}

Tensor graph_linear_weight(Graph *g, const Segment *segments, int count, int64_t inputs) {
    Weight weight = describe_weight(g, segments, count, ".weight", LAYOUT_MATRIX, g->type, inputs);
    return g->trains_weights
               ? trained_weight(g, weight)
               : frozen_weight(g, weights_declare_linear(g->store, weight, g->current_block != 0));
}

Tensor graph_weight_form(Graph *g, Tensor quantized, WeightForm form) {
    return frozen_weight(g, weights_declare_form(g->store, g->buffers[quantized.buffer].weight, form));
}

void graph_train_weights(Graph *g) {
    g->trains_weights = true;
}

Tensor graph_borrow(Graph *g, const Graph *from, Tensor t) {
    Buffer buffer = from->buffers[t.buffer];
    assert(from->store == g->store && (buffer.kind == BUFFER_WEIGHT || buffer.kind == BUFFER_STATE));
    t.buffer = graph_add_buffer(g, buffer).buffer;
    return t;
}

Parameters *graph_parameters(Graph *g) {
    return g->store->parameters;
}

static Tensor state_buffer(Graph *g, StateKind kind, DType type, int64_t first, int64_t rows, int64_t cols) {
    Parameters *p = graph_parameters(g);
    if (kind != STATE_AUX) {
        // The first use of an optimizer's state fixes its type.
        assert(p->types[kind] == type || !(p->used[kind] || kind <= STATE_GRADIENT));
        p->used[kind] = true;
        p->types[kind] = type;
    }
    return graph_add_buffer(g,
                            (Buffer){BUFFER_STATE, type, rows, cols, .state = kind, .first_element = first});
}

Tensor graph_parameter(Graph *g, const char *key, int64_t rows, int64_t cols) {
    return state_buffer(g, STATE_WORKING, g->type, parameters_declare(graph_parameters(g), key, rows * cols),
                        rows, cols);
}

Tensor graph_master_vector(Graph *g, const char *key, int64_t length) {
    Parameters *p = graph_parameters(g);
    return state_buffer(g, p->master, p->types[p->master], parameters_declare(p, key, length), 1, length);
}

int graph_name_trained(Graph *g, Tensor slice, const char *name, bool is_vector) {
    const Buffer *buffer = &g->buffers[slice.buffer];
    assert(buffer->kind == BUFFER_STATE && (slice.rows == 1 || !is_vector));
    TrainedTensor tensor = {.name = (char *)name,
                            .first_element = buffer->first_element + slice.row * buffer->cols + slice.col,
                            .rows = slice.rows,
                            .cols = slice.cols,
                            .stride = slice.rows == 1 ? slice.cols : buffer->cols,
                            .rank = is_vector ? 1 : 2,
                            .shape = {is_vector ? slice.cols : slice.rows, slice.cols}};
    return parameters_add_tensor(graph_parameters(g), tensor);
}

Tensor graph_state_of(Graph *g, StateKind kind, DType type, const TrainedTensor *tensor) {
    return tensor_cols(state_buffer(g, kind, type, tensor->first_element, tensor->rows, tensor->stride), 0,
                       tensor->cols);
}

Tensor graph_aux_state(Graph *g, const char *name, DType type, int64_t rows, int64_t cols) {
    const AuxState *aux = parameters_add_aux(graph_parameters(g), name, type, rows, cols);
    return state_buffer(g, STATE_AUX, type, aux->first_element, rows, cols);
}

void graph_add_op(Graph *g, const Op *op) {
    margins_request(g, op);
    assert(!g->variant_count);
    APPEND(g->nodes, g->node_count,
           (Node){*op, g->current_block, g->has_backward, .owner = g->current_owner});
}

int graph_op_count(const Graph *g) {
    return g->node_count;
}

void graph_begin_block(Graph *g) {
    assert(!g->current_block);
    g->current_block = ++g->block_count;
}

void graph_end_block(Graph *g) {
    g->current_block = 0;
}

void graph_set_owner(Graph *g, int rank) {
    g->current_owner = rank;
}

void graph_set_runs_rarely(Graph *g) {
    g->runs_rarely = true;
}

void graph_set_linear_hook(Graph *g, LinearHook hook, void *adapter) {
    g->linear_hook = hook;
    g->adapter = adapter;
}

static Matrix describe_tensor(const Graph *g, Tensor t) {
    return (Matrix){NULL, tensor_type(g, t), t.rows, t.cols, buffer_stride(g, &g->buffers[t.buffer])};
}

OpCall graph_describe_call(const Graph *g, const Op *op) {
    OpCall call = {.kind = op->kind, .params = op->params};
    call.params.lora.margin = margins_granted(g, op);
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        call.in[i] = describe_tensor(g, op->in[i]);
    for (int i = 0; i < OP_MAX_OUTPUTS; i++)
        call.out[i] = describe_tensor(g, op->out[i]);
    return call;
}
