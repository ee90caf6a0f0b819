// Computes what a graph says, whatever it was meant to say.
#include "tests/sim/libraries/cudnn_program.h"

#include "base/memory.h"
#include "tests/sim/device/memory.h"
#include "tests/sim/device/report.h"
#include "tests/sim/device/settings.h"
#include "tests/sim/libraries/product.h"

#include <math.h>

enum { ATOMIC_DEPTH = 16, TILE_TOKENS = 64, POISONED_WORKSPACE_BYTES = 64 * 1024 };

int64_t sim_tensor_span(const SimTensor *tensor) {
    int64_t span = 1;
    for (int axis = 0; axis < SIM_RANK; axis++)
        span += (tensor->sizes[axis] - 1) * tensor->strides[axis];
    return span;
}

static int64_t matrix_elements(const SimTensor *t) {
    return t->sizes[2] * t->sizes[3];
}

// An axis of size 1 is broadcast.
static char *element_of(const SimTensor *t, int64_t sample, int64_t head, int64_t row, int64_t col) {
    int64_t place[SIM_RANK] = {sample, head, row, col}, offset = 0;
    for (int axis = 0; axis < SIM_RANK; axis++)
        offset += t->sizes[axis] == 1 ? 0 : place[axis] * t->strides[axis];
    return (char *)t->data + offset * dtype_bytes(t->type);
}

// Between one head's matrix, seen as rows x cols, and dense fp32 values.
static void move(const SimTensor *t, int64_t sample, int64_t head, int64_t rows, int64_t cols, float *values,
                 bool to_tensor) {
    int64_t run = t->strides[3] == 1 && t->sizes[3] == cols ? cols : 1;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t col = 0; col < cols; col += run) {
            char *element = element_of(t, sample, head, row, col);
            if (to_tensor)
                dtype_convert(element, t->type, values + row * cols + col, DTYPE_F32, run);
            else
                dtype_convert(values + row * cols + col, DTYPE_F32, element, t->type, run);
        }
}

static float first_of_row(const SimTensor *t, int64_t sample, int64_t head, int64_t row) {
    const char *element = element_of(t, sample, head, row, 0);
    if (t->type == DTYPE_I32)
        return (float)*(const int32_t *)element;
    float value;
    dtype_convert(&value, DTYPE_F32, element, t->type, 1);
    return value;
}

static float *gathered(const SimTensor *t, int64_t sample, int64_t head, const SimTensor *seen_as) {
    int64_t rows = seen_as->sizes[2], cols = seen_as->sizes[3];
    float *values = NEW(float, (rows * cols));
    if (t->sizes[3] > 1)
        move(t, sample, head, rows, cols, values, false);
    for (int64_t row = 0; t->sizes[3] == 1 && row < rows; row++) {
        float value = first_of_row(t, sample, head, row);
        for (int64_t col = 0; col < cols; col++)
            values[row * cols + col] = value;
    }
    return values;
}

static float apply(cudnnPointwiseMode_t mode, float x, float y) {
    switch (mode) {
    case CUDNN_POINTWISE_ADD:
        return x + y;
    case CUDNN_POINTWISE_SUB:
        return x - y;
    case CUDNN_POINTWISE_MUL:
        return x * y;
    case CUDNN_POINTWISE_DIV:
        return x / y;
    case CUDNN_POINTWISE_EXP:
        return expf(x);
    case CUDNN_POINTWISE_LOG:
        return logf(x);
    case CUDNN_POINTWISE_IDENTITY:
        return x;
    case CUDNN_POINTWISE_CMP_LT:
        return x < y ? 1 : 0;
    case CUDNN_POINTWISE_LOGICAL_AND:
        return x != 0 && y != 0 ? 1 : 0;
    default:
        sim_stop("cuDNN's pointwise mode %d is not simulated", mode);
    }
}

static void apply_to_all(const SimProgram *p, const SimOperation *op, int64_t sample, int64_t head,
                         float *out, const float *x, const float *y) {
    const SimTensor *shape = &p->tensors[op->out];
    int64_t count = matrix_elements(shape), cols = shape->sizes[3];
    if (op->mode == CUDNN_POINTWISE_GEN_INDEX) {
        bool leaks = op->axis == 3 && sim_fault(FAULT_LEAKY_CUDNN);
        for (int64_t i = 0; i < count; i++) {
            int64_t place[SIM_RANK] = {sample, head, i / cols, i % cols};
            out[i] = (float)(place[op->axis] - leaks);
        }
    } else if (op->mode == CUDNN_POINTWISE_BINARY_SELECT) {
        float *condition = gathered(&p->tensors[op->condition], sample, head, shape);
        for (int64_t i = 0; i < count; i++)
            out[i] = condition[i] != 0 ? x[i] : y[i];
        free(condition);
    } else {
        for (int64_t i = 0; i < count; i++)
            out[i] = apply((cudnnPointwiseMode_t)op->mode, x[i], y[i]);
    }
}

static void sum_heads(const SimTensor *x, int64_t sample, int64_t first_head, int64_t heads, float *sums) {
    for (int64_t head = first_head; head < first_head + heads; head++) {
        float *terms = gathered(x, sample, head, x);
        for (int64_t i = 0; i < matrix_elements(x); i++)
            sums[i] += terms[i];
        free(terms);
    }
}

static void reduce_rows(cudnnReduceTensorOp_t how, float *out, const float *x, int64_t rows, int64_t cols) {
    if (how != CUDNN_REDUCE_TENSOR_ADD && how != CUDNN_REDUCE_TENSOR_MAX)
        sim_stop("cuDNN's reduction %d is not simulated", how);
    for (int64_t row = 0; row < rows; row++, x += cols) {
        out[row] = x[0];
        for (int64_t col = 1; col < cols; col++)
            out[row] = how == CUDNN_REDUCE_TENSOR_ADD ? out[row] + x[col] : fmaxf(out[row], x[col]);
    }
}

// A product that is stored in fp32 is added up with atomics, so its bits follow the order of the blocks.
static void multiply(const SimProgram *p, const SimTensor *out, float *sums, float *a, float *b,
                     int64_t depth) {
    int64_t rows = out->sizes[2], cols = out->sizes[3];
    int64_t part = !out->is_virtual && out->type == DTYPE_F32 ? ATOMIC_DEPTH : depth,
            parts = divide_up(depth, part);
    sim_round_to(p->product_type, a, rows * depth);
    sim_round_to(p->product_type, b, depth * cols);
    if (sim_fault(FAULT_WRONG_CUDNN))
        memset(b + (depth - 1) * cols, 0, cols * sizeof *b);
    float *some_a = NEW(float, (rows * part)), *terms = NEW(float, (rows * cols));
    for (int64_t turn = 0; turn < parts; turn++) {
        int64_t first = (sim_settings()->reverse_threads ? parts - 1 - turn : turn) * part;
        int64_t count = min_i64(part, depth - first);
        for (int64_t row = 0; row < rows; row++)
            memcpy(some_a + row * count, a + row * depth + first, count * sizeof *a);
        sim_multiply(false, false, rows, cols, count, some_a, b + first * cols, terms);
        for (int64_t i = 0; i < rows * cols; i++)
            sums[i] += terms[i];
    }
    free(some_a);
    free(terms);
}

// A sample's length along one axis of a product, which has at most `size`.
static int64_t length_of(const SimProgram *p, int tensor, int64_t sample, int64_t size) {
    int64_t length =
        tensor == SIM_NO_TENSOR ? size : (int64_t)first_of_row(&p->tensors[tensor], sample, 0, 0);
    if (length < 1 || length > size)
        sim_stop("a cuDNN product of %ld tokens is given a length of %ld", size, length);
    return length;
}

// Lengths only spare a kernel whole tiles, and so do not replace a mask. The rows past the last are
// undefined.
static void multiply_within_lengths(const SimProgram *p, const SimOperation *op, int64_t sample, float *sums,
                                    float *a, float *b) {
    const SimTensor *out = &p->tensors[op->out];
    int64_t rows = out->sizes[2], cols = out->sizes[3], depth = p->tensors[op->x].sizes[3];
    int64_t kept_cols = round_up(length_of(p, op->cols, sample, cols), TILE_TOKENS);
    int64_t kept_depth = round_up(length_of(p, op->depth, sample, depth), TILE_TOKENS);
    for (int64_t k = 0; k < depth; k++)
        for (int64_t col = k < kept_depth ? kept_cols : 0; col < cols; col++)
            b[k * cols + col] = 0;
    multiply(p, out, sums, a, b, depth);
    for (int64_t i = length_of(p, op->rows, sample, rows) * cols; i < rows * cols; i++)
        sums[i] = NAN;
}

// A query's value in a matrix of scores, or in one made from it, for a key past the last: its k and v are
// zero.
static float past_last_key(const SimProgram *p, int tensor, int64_t sample, int64_t head, int64_t query) {
    const SimTensor *t = &p->tensors[tensor];
    if (t->sizes[3] == 1)
        return first_of_row(t, sample, head, query);
    const SimOperation *op = p->operations;
    while (op->out != tensor)
        op++;
    if (op->kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
        return 0;
    if (op->mode == CUDNN_POINTWISE_BINARY_SELECT)
        return past_last_key(p, op->x, sample, head, query);
    return apply((cudnnPointwiseMode_t)op->mode, past_last_key(p, op->x, sample, head, query),
                 op->y == SIM_NO_TENSOR ? 0 : past_last_key(p, op->y, sample, head, query));
}

// Such keys join the product that gives dq. Their terms are zero, or NaN where their factor has overflowed.
static void add_unmasked_keys(const SimProgram *p, const SimOperation *op, int64_t sample, int64_t head,
                              float *dq) {
    const int64_t *sizes = p->tensors[op->out].sizes;
    for (int64_t query = 0; query < sizes[2]; query++) {
        float factor = past_last_key(p, op->x, sample, head, query);
        sim_round_to(p->product_type, &factor, 1);
        for (int64_t col = 0; col < sizes[3]; col++)
            dq[query * sizes[3] + col] += factor * 0;
    }
}

static void run_for_head(const SimProgram *p, const SimOperation *op, int64_t sample, int64_t head) {
    const SimTensor *x = &p->tensors[op->x], *out = &p->tensors[op->out];
    const SimTensor *y = op->y == SIM_NO_TENSOR ? x : &p->tensors[op->y];
    bool is_product = op->kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR;
    // Where an operand has fewer heads, consecutive heads share one.
    float *first = gathered(x, sample, head, x),
          *second = gathered(y, sample, head * y->sizes[1] / x->sizes[1], is_product ? y : x);
    int64_t summed_heads = x->sizes[1] / out->sizes[1];
    float *result = NEW(float, matrix_elements(out));
    if (is_product)
        multiply_within_lengths(p, op, sample, result, first, second);
    else if (summed_heads > 1)
        sum_heads(x, sample, head * summed_heads, summed_heads, result);
    else if (op->kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
        reduce_rows((cudnnReduceTensorOp_t)op->mode, result, first, x->sizes[2], x->sizes[3]);
    else
        apply_to_all(p, op, sample, head, result, first, second);
    if (is_product && p->leaves_keys_unmasked && !out->is_virtual && out->type == DTYPE_F32)
        add_unmasked_keys(p, op, sample, head, result);
    move(out, sample, head, out->sizes[2], out->sizes[3], result, true);
    free(first);
    free(second);
    free(result);
}

void sim_program_run(const void *program) {
    SimProgram p = *(const SimProgram *)program;
    void *made[SIM_MOST_OPERATIONS] = {0};
    if (p.workspace_bytes)
        memset(p.workspace, SIM_POISON, min_i64(p.workspace_bytes, POISONED_WORKSPACE_BYTES));
    for (SimTensor *t = p.tensors; t < p.tensors + p.tensor_count; t++)
        t->data = t->by_value ? &t->value : t->data;
    for (int i = 0; i < p.operation_count; i++) {
        const SimOperation *op = &p.operations[i];
        SimTensor *out = &p.tensors[op->out];
        // The same memory under other sizes and strides. Only products read it, and they round.
        if (op->kind == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR) {
            out->data = p.tensors[op->x].data;
            out->type = p.tensors[op->x].type;
            continue;
        }
        if (out->is_virtual)
            out->data = made[i] = memory_new(sim_tensor_span(out), (size_t)dtype_bytes(out->type));
        for (int64_t sample = 0; sample < out->sizes[0]; sample++)
            for (int64_t head = 0; head < out->sizes[1]; head++)
                run_for_head(&p, op, sample, head);
    }
    for (int i = 0; i < p.operation_count; i++)
        free(made[i]);
}
