#include "kernels/cuda/dnn_graph.h"

#include "base/memory.h"

enum { MOST_SLOTS = 20, MOST_ENGINES = 8 };

typedef cudnnBackendDescriptor_t Descriptor;

struct DnnGraph {
    const DnnLibrary *library;
    cudnnStatus_t status;
    Descriptor *owned, *operations; // a descriptor refers to those that it was given, so all are kept
    int64_t owned_count, operation_count;
    int64_t ids[MOST_SLOTS], id_count; // of operands and scalars: slot + 1
    Descriptor plan;
};

DnnShape dnn_dense(int64_t batch, int64_t heads, int64_t rows, int64_t cols) {
    return (DnnShape){{batch, heads, rows, cols}, {heads * rows * cols, rows * cols, cols, 1}};
}

DnnShape dnn_transposed(DnnShape shape) {
    const int64_t *n = shape.sizes, *s = shape.strides;
    return (DnnShape){{n[0], n[1], n[3], n[2]}, {s[0], s[1], s[3], s[2]}};
}

DnnGraph *dnn_graph_new(const DnnLibrary *library) {
    DnnGraph *g = NEW(DnnGraph, 1);
    g->library = library;
    return g;
}

static void destroy_from(DnnGraph *g, int64_t first) {
    while (g->owned_count > first)
        g->library->cudnnBackendDestroyDescriptor(g->owned[--g->owned_count]);
}

void dnn_graph_free(DnnGraph *g) {
    if (!g)
        return;
    destroy_from(g, 0);
    free(g->owned);
    free(g->operations);
    free(g);
}

static Descriptor create(DnnGraph *g, cudnnBackendDescriptorType_t type) {
    Descriptor d = NULL;
    if (THEN(g->status, g->library->cudnnBackendCreateDescriptor(type, &d)) == CUDNN_STATUS_SUCCESS)
        APPEND(g->owned, g->owned_count, d);
    return d;
}

static void set(DnnGraph *g, Descriptor d, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                int64_t count, const void *values) {
    THEN(g->status, g->library->cudnnBackendSetAttribute(d, name, type, count, values));
}

// Leaves the attribute unset where `other` is NULL.
static void link(DnnGraph *g, Descriptor d, cudnnBackendAttributeName_t name, Descriptor other) {
    if (other)
        set(g, d, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, (const void *)&other);
}

static void set_handle(DnnGraph *g, Descriptor d, cudnnBackendAttributeName_t name) {
    set(g, d, name, CUDNN_TYPE_HANDLE, 1, (const void *)&g->library->handle);
}

static Descriptor finalize(DnnGraph *g, Descriptor d) {
    THEN(g->status, g->library->cudnnBackendFinalize(d));
    return d;
}

static DnnTensor tensor(DnnGraph *g, int64_t id, DnnShape shape, cudnnDataType_t data_type, bool by_value) {
    const int64_t alignment = 16;
    bool is_virtual = id > MOST_SLOTS;
    if (!is_virtual)
        g->ids[g->id_count++] = id;
    Descriptor d = create(g, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set(g, d, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &data_type);
    set(g, d, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, DNN_RANK, shape.sizes);
    set(g, d, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, DNN_RANK, shape.strides);
    set(g, d, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &id);
    set(g, d, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &alignment);
    set(g, d, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &is_virtual);
    set(g, d, CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, 1, &by_value);
    return finalize(g, d);
}

DnnTensor dnn_operand(DnnGraph *g, int slot, DnnShape shape, DType type) {
    return tensor(g, slot + 1, shape, dnn_type(type), false);
}

DnnTensor dnn_scalar(DnnGraph *g, int slot) {
    return tensor(g, slot + 1, dnn_dense(1, 1, 1, 1), CUDNN_DATA_FLOAT, true);
}

static DnnTensor intermediate(DnnGraph *g, DnnShape shape, cudnnDataType_t type) {
    return tensor(g, MOST_SLOTS + 1 + g->owned_count, shape, type, false);
}

DnnTensor dnn_intermediate(DnnGraph *g, DnnShape shape, DType type) {
    return intermediate(g, shape, dnn_type(type));
}

// The descriptor that says how an operation computes, still to be finalized.
static Descriptor in_fp32(DnnGraph *g, cudnnBackendDescriptorType_t type, cudnnBackendAttributeName_t name) {
    const cudnnDataType_t fp32 = CUDNN_DATA_FLOAT;
    Descriptor d = create(g, type);
    set(g, d, name, CUDNN_TYPE_DATA_TYPE, 1, &fp32);
    return d;
}

static DnnTensor add_operation(DnnGraph *g, Descriptor d, cudnnBackendAttributeName_t out_name,
                               DnnTensor out) {
    link(g, d, out_name, out);
    finalize(g, d);
    APPEND(g->operations, g->operation_count, d);
    return out;
}

// Still to be finalized.
static Descriptor function(DnnGraph *g, cudnnPointwiseMode_t mode, cudnnDataType_t arithmetic) {
    Descriptor how = create(g, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    set(g, how, CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1, &arithmetic);
    set(g, how, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &mode);
    return how;
}

static DnnTensor apply(DnnGraph *g, Descriptor how, DnnTensor x, DnnTensor y, DnnTensor condition,
                       DnnTensor out) {
    Descriptor d = create(g, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    link(g, d, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, finalize(g, how));
    link(g, d, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x);
    link(g, d, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, y);
    link(g, d, CUDNN_ATTR_OPERATION_POINTWISE_TDESC, condition);
    return add_operation(g, d, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, out);
}

DnnTensor dnn_pointwise(DnnGraph *g, cudnnPointwiseMode_t mode, DnnTensor x, DnnTensor y, DnnTensor out) {
    return apply(g, function(g, mode, CUDNN_DATA_FLOAT), x, y, NULL, out);
}

DnnTensor dnn_select(DnnGraph *g, DnnTensor condition, DnnTensor x, DnnTensor y, DnnTensor out) {
    return apply(g, function(g, CUDNN_POINTWISE_BINARY_SELECT, CUDNN_DATA_FLOAT), x, y, condition, out);
}

DnnTensor dnn_index(DnnGraph *g, DnnTensor x, DnnShape shape, int64_t axis) {
    Descriptor how = function(g, CUDNN_POINTWISE_GEN_INDEX, CUDNN_DATA_INT32);
    set(g, how, CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, 1, &axis);
    return apply(g, how, x, NULL, NULL, intermediate(g, shape, CUDNN_DATA_INT32));
}

DnnTensor dnn_condition(DnnGraph *g, cudnnPointwiseMode_t mode, DnnTensor x, DnnTensor y, DnnShape shape) {
    Descriptor how = function(g, mode, CUDNN_DATA_BOOLEAN);
    return apply(g, how, x, y, NULL, intermediate(g, shape, CUDNN_DATA_BOOLEAN));
}

DnnTensor dnn_reduce(DnnGraph *g, cudnnReduceTensorOp_t how, DnnTensor x, DnnTensor out) {
    Descriptor reduction = in_fp32(g, CUDNN_BACKEND_REDUCTION_DESCRIPTOR, CUDNN_ATTR_REDUCTION_COMP_TYPE);
    set(g, reduction, CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 1, &how);
    Descriptor d = create(g, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
    link(g, d, CUDNN_ATTR_OPERATION_REDUCTION_DESC, finalize(g, reduction));
    link(g, d, CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x);
    return add_operation(g, d, CUDNN_ATTR_OPERATION_REDUCTION_YDESC, out);
}

DnnTensor dnn_matmul(DnnGraph *g, DnnTensor a, DnnTensor b, DnnLengths lengths, DnnTensor out) {
    Descriptor how = in_fp32(g, CUDNN_BACKEND_MATMUL_DESCRIPTOR, CUDNN_ATTR_MATMUL_COMP_TYPE);
    Descriptor d = create(g, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
    link(g, d, CUDNN_ATTR_OPERATION_MATMUL_DESC, finalize(g, how));
    link(g, d, CUDNN_ATTR_OPERATION_MATMUL_ADESC, a);
    link(g, d, CUDNN_ATTR_OPERATION_MATMUL_BDESC, b);
    link(g, d, CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, lengths.m);
    link(g, d, CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, lengths.n);
    link(g, d, CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, lengths.k);
    return add_operation(g, d, CUDNN_ATTR_OPERATION_MATMUL_CDESC, out);
}

DnnTensor dnn_view(DnnGraph *g, DnnTensor x, DnnTensor out) {
    Descriptor d = create(g, CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR);
    link(g, d, CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x);
    return add_operation(g, d, CUDNN_ATTR_OPERATION_RESHAPE_YDESC, out);
}

// Returns how many there are, the best first.
static int64_t find_engines(DnnGraph *g, Descriptor engines[MOST_ENGINES]) {
    const cudnnBackendHeurMode_t mode = CUDNN_HEUR_MODE_A;
    Descriptor graph = create(g, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    set(g, graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, g->operation_count,
        (const void *)g->operations);
    set_handle(g, graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE);
    Descriptor heuristic = create(g, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    link(g, heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, finalize(g, graph));
    set(g, heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    finalize(g, heuristic);
    for (int i = 0; i < MOST_ENGINES; i++)
        engines[i] = create(g, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    int64_t count = 0;
    THEN(g->status, g->library->cudnnBackendGetAttribute(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                                         CUDNN_TYPE_BACKEND_DESCRIPTOR, MOST_ENGINES, &count,
                                                         (void *)engines));
    return g->status == CUDNN_STATUS_SUCCESS ? min_i64(count, MOST_ENGINES) : 0;
}

bool dnn_graph_plan(DnnGraph *g, int64_t room_bytes) {
    Descriptor engines[MOST_ENGINES];
    int64_t count = find_engines(g, engines), kept = g->owned_count;
    for (int64_t i = 0; i < count; i++) {
        g->status = CUDNN_STATUS_SUCCESS;
        Descriptor plan = create(g, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        link(g, plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engines[i]);
        set_handle(g, plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE);
        finalize(g, plan);
        int64_t bytes = 0, found = 0;
        THEN(g->status, g->library->cudnnBackendGetAttribute(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                                             CUDNN_TYPE_INT64, 1, &found, &bytes));
        if (g->status == CUDNN_STATUS_SUCCESS && bytes <= room_bytes) {
            g->plan = plan;
            return true;
        }
        destroy_from(g, kept);
    }
    return false;
}

bool dnn_graph_run(DnnGraph *g, void *const *addresses, void *workspace) {
    void *data[MOST_SLOTS];
    for (int64_t i = 0; i < g->id_count; i++)
        data[i] = addresses[g->ids[i] - 1];
    int64_t kept = g->owned_count;
    Descriptor pack = create(g, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    set(g, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, g->id_count, g->ids);
    set(g, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, g->id_count, (const void *)data);
    set(g, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, (const void *)&workspace);
    finalize(g, pack);
    THEN(g->status, g->library->cudnnBackendExecute(g->library->handle, g->plan, pack));
    destroy_from(g, kept);
    return g->status == CUDNN_STATUS_SUCCESS;
}
