// From a graph's descriptors to a run: its shape rules, the one engine (fused attention), and execution.
#include "base/memory.h"
#include "tests/sim/device/memory.h"
#include "tests/sim/device/report.h"
#include "tests/sim/device/settings.h"
#include "tests/sim/device/streams.h"
#include "tests/sim/libraries/context.h"
#include "tests/sim/libraries/cudnn_descriptor.h"

enum { FORWARD_PRODUCTS = 2, BACKWARD_PRODUCTS = 5, VECTOR_BYTES = 16 };

#define VALUE(type, d, name) (*(type const *)sim_attribute(d, CUDNN_ATTR_##name, NULL))
#define LINKED(d, name) sim_linked(d, CUDNN_ATTR_##name)

size_t cudnnGetVersion(void) {
    return sim_fault(FAULT_OLD_CUDNN) ? 91002 : sim_fault(FAULT_OLDEST_CUDNN) ? 90600 : 91900;
}

size_t cudnnGetCudartVersion(void) {
    return CUDART_VERSION - (sim_fault(FAULT_MISMATCHED_CUDNN) ? 1000 : 0);
}

static SimProgram *copy_of(const SimProgram *program) {
    return memcpy(NEW(SimProgram, 1), program, sizeof *program);
}

static bool flag_of(const SimDescriptor *d, cudnnBackendAttributeName_t name) {
    const bool *flag = sim_attribute(d, name, NULL);
    return flag && *flag;
}

static DType stored_type(cudnnDataType_t type, bool is_virtual) {
    if (type == CUDNN_DATA_FLOAT || (is_virtual && (type == CUDNN_DATA_INT32 || type == CUDNN_DATA_BOOLEAN)))
        return DTYPE_F32;
    if (type != CUDNN_DATA_INT32 && type != CUDNN_DATA_HALF && type != CUDNN_DATA_BFLOAT16)
        sim_stop("a cuDNN tensor of data type %d is not simulated", type);
    return type == CUDNN_DATA_INT32 ? DTYPE_I32 : type == CUDNN_DATA_HALF ? DTYPE_F16 : DTYPE_BF16;
}

static SimTensor read_tensor(const SimDescriptor *d) {
    bool is_virtual = flag_of(d, CUDNN_ATTR_TENSOR_IS_VIRTUAL);
    int64_t rank, stride_count;
    const void *sizes = sim_attribute(d, CUDNN_ATTR_TENSOR_DIMENSIONS, &rank);
    const void *strides = sim_attribute(d, CUDNN_ATTR_TENSOR_STRIDES, &stride_count);
    if (rank != SIM_RANK || stride_count != SIM_RANK)
        sim_stop("only cuDNN tensors of rank 4 are simulated");
    SimTensor t = {.id = VALUE(int64_t, d, TENSOR_UNIQUE_ID),
                   .alignment = VALUE(int64_t, d, TENSOR_BYTE_ALIGNMENT),
                   .type = stored_type(VALUE(cudnnDataType_t, d, TENSOR_DATA_TYPE), is_virtual),
                   .is_virtual = is_virtual,
                   .by_value = flag_of(d, CUDNN_ATTR_TENSOR_IS_BY_VALUE)};
    memcpy(t.sizes, sizes, sizeof t.sizes);
    memcpy(t.strides, strides, sizeof t.strides);
    return t;
}

// Tensors are one and the same by their id.
static int tensor_index(SimProgram *p, const SimDescriptor *d) {
    if (!d)
        return SIM_NO_TENSOR;
    SimTensor t = read_tensor(d);
    for (int i = 0; i < p->tensor_count; i++) {
        const SimTensor *known = &p->tensors[i];
        if (known->id != t.id)
            continue;
        if (memcmp(known->sizes, t.sizes, sizeof t.sizes) != 0 ||
            memcmp(known->strides, t.strides, sizeof t.strides) != 0 || known->type != t.type)
            sim_stop("two different cuDNN tensors have the id %ld", t.id);
        return i;
    }
    if (p->tensor_count == SIM_MOST_TENSORS)
        sim_stop("a cuDNN graph of more than %d tensors is not simulated", SIM_MOST_TENSORS);
    p->tensors[p->tensor_count] = t;
    return p->tensor_count++;
}

static cudnnDataType_t arithmetic_of(cudnnPointwiseMode_t mode) {
    if (mode == CUDNN_POINTWISE_CMP_LT || mode == CUDNN_POINTWISE_LOGICAL_AND)
        return CUDNN_DATA_BOOLEAN;
    return mode == CUDNN_POINTWISE_GEN_INDEX ? CUDNN_DATA_INT32 : CUDNN_DATA_FLOAT;
}

static SimOperation read_operation(SimProgram *p, const SimDescriptor *d) {
    const SimDescriptor *x, *y = NULL, *condition = NULL, *out, *how, *rows = NULL, *cols = NULL,
                            *depth = NULL;
    cudnnDataType_t arithmetic = CUDNN_DATA_FLOAT, usual = CUDNN_DATA_FLOAT;
    int mode = 0, axis = 0;
    if (d->kind == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR) {
        x = LINKED(d, OPERATION_POINTWISE_XDESC), y = LINKED(d, OPERATION_POINTWISE_BDESC);
        out = LINKED(d, OPERATION_POINTWISE_YDESC), how = LINKED(d, OPERATION_POINTWISE_PW_DESCRIPTOR);
        mode = VALUE(int, how, POINTWISE_MODE), arithmetic = VALUE(cudnnDataType_t, how, POINTWISE_MATH_PREC);
        condition = LINKED(d, OPERATION_POINTWISE_TDESC), usual = arithmetic_of((cudnnPointwiseMode_t)mode);
        axis = mode == CUDNN_POINTWISE_GEN_INDEX ? (int)VALUE(int64_t, how, POINTWISE_AXIS) : 0;
    } else if (d->kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
        x = LINKED(d, OPERATION_REDUCTION_XDESC), out = LINKED(d, OPERATION_REDUCTION_YDESC);
        how = LINKED(d, OPERATION_REDUCTION_DESC);
        mode = VALUE(int, how, REDUCTION_OPERATOR),
        arithmetic = VALUE(cudnnDataType_t, how, REDUCTION_COMP_TYPE);
    } else if (d->kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) {
        x = LINKED(d, OPERATION_MATMUL_ADESC), y = LINKED(d, OPERATION_MATMUL_BDESC);
        out = LINKED(d, OPERATION_MATMUL_CDESC), rows = LINKED(d, OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC);
        cols = LINKED(d, OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC);
        depth = LINKED(d, OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC);
        arithmetic = VALUE(cudnnDataType_t, LINKED(d, OPERATION_MATMUL_DESC), MATMUL_COMP_TYPE);
    } else {
        x = LINKED(d, OPERATION_RESHAPE_XDESC), out = LINKED(d, OPERATION_RESHAPE_YDESC);
    }
    if (arithmetic != usual)
        sim_stop("arithmetic of data type %d is not simulated in this operation of a cuDNN graph",
                 arithmetic);
    return (SimOperation){d->kind,
                          mode,
                          axis,
                          tensor_index(p, x),
                          tensor_index(p, y),
                          tensor_index(p, condition),
                          tensor_index(p, out),
                          tensor_index(p, rows),
                          tensor_index(p, cols),
                          tensor_index(p, depth)};
}

static bool is_length(const SimProgram *p, int tensor, int64_t samples) {
    if (tensor == SIM_NO_TENSOR)
        return true;
    const SimTensor *t = &p->tensors[tensor];
    return t->type == DTYPE_I32 && t->sizes[0] == samples && sim_tensor_span(t) == samples;
}

static bool shapes_agree(const SimProgram *p, const SimOperation *op) {
    const SimTensor *from = &p->tensors[op->x], *to = &p->tensors[op->out];
    const int64_t *x = from->sizes, *out = to->sizes,
                  *y = op->y == SIM_NO_TENSOR ? x : p->tensors[op->y].sizes;
    if (x[0] != out[0])
        return false;
    if (x[1] != out[1]) // only a sum over groups of heads changes their number
        return op->kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR &&
               op->mode == CUDNN_REDUCE_TENSOR_ADD && x[1] % out[1] == 0 && x[2] == out[2] && x[3] == out[3];
    switch (op->kind) {
    case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
        return to->is_virtual && x[2] * x[3] == out[2] * out[3] &&
               sim_tensor_span(from) == sim_tensor_span(to);
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
        return x[2] == out[2] && out[3] == 1;
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
        return y[0] == x[0] && x[1] % y[1] == 0 && x[2] == out[2] && x[3] == y[2] && y[3] == out[3] &&
               is_length(p, op->rows, x[0]) && is_length(p, op->cols, x[0]) && is_length(p, op->depth, x[0]);
    default:
        for (int axis = 0; axis < SIM_RANK; axis++)
            if (x[axis] != out[axis] || (y[axis] != out[axis] && y[axis] != 1))
                return false;
        return true;
    }
}

static bool is_unwritten(const SimProgram *p, const bool *written, int tensor) {
    return tensor != SIM_NO_TENSOR && p->tensors[tensor].is_virtual && !written[tensor];
}

static cudnnStatus_t read_graph(SimDescriptor *graph) {
    int64_t count;
    const SimDescriptor *const *operations =
        (const SimDescriptor *const *)sim_attribute(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, &count);
    if (count > SIM_MOST_OPERATIONS)
        sim_stop("a cuDNN graph of %ld operations is not simulated", count);
    SimProgram *p = graph->program = NEW(SimProgram, 1);
    bool written[SIM_MOST_TENSORS] = {0};
    for (int i = 0; i < count; i++) {
        SimOperation op = p->operations[p->operation_count++] = read_operation(p, operations[i]);
        if (is_unwritten(p, written, op.x) || is_unwritten(p, written, op.y) ||
            is_unwritten(p, written, op.condition) || written[op.out])
            return sim_refuse(CUDNN_STATUS_BAD_PARAM,
                              "operation %d of a graph reads what nothing wrote, or "
                              "writes what another did",
                              i);
        if (!shapes_agree(p, &op))
            return sim_refuse(CUDNN_STATUS_BAD_PARAM, "the shapes of operation %d of a graph do not agree",
                              i);
        written[op.out] = true;
    }
    return CUDNN_STATUS_SUCCESS;
}

// How many products there are. The first, q k^T, gives q.
static int count_products(const SimProgram *p, SimTensor *q) {
    int count = 0;
    for (const SimOperation *op = p->operations; op < p->operations + p->operation_count; op++)
        if (op->kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR && count++ == 0)
            *q = p->tensors[op->x];
    return count;
}

static bool sums_over_heads(const SimProgram *p) {
    for (const SimOperation *op = p->operations; op < p->operations + p->operation_count; op++)
        if (p->tensors[op->x].sizes[1] != p->tensors[op->out].sizes[1])
            return true;
    return false;
}

static bool is_laid_out_for_heads(const SimTensor *t) {
    int along_head = t->strides[3] == 1 ? 3 : 2;
    bool aligned = t->alignment % VECTOR_BYTES == 0 && t->strides[along_head] == 1;
    for (int axis = 0; axis < SIM_RANK; axis++)
        aligned =
            aligned && (axis == along_head || t->strides[axis] * dtype_bytes(t->type) % VECTOR_BYTES == 0);
    return aligned && sim_tensor_span(t) <= INT32_MAX;
}

// The limits are cudnn-frontend's. The workspace is what cuDNN 9.19 asks for.
static SimProgram *find_engine(const SimProgram *graph) {
    SimTensor q = {0};
    int products = count_products(graph, &q), capability = sim_settings()->card->compute_capability;
    if ((products != FORWARD_PRODUCTS && products != BACKWARD_PRODUCTS) || capability < 80 ||
        q.type == DTYPE_F32 || q.sizes[3] % 8 != 0 || q.sizes[3] > 128 || sim_fault(FAULT_NO_CUDNN_ENGINE) ||
        sim_fault(FAULT_NO_NVRTC) || (capability >= 100 && sim_toolkit_version() < 12080))
        return NULL;
    for (const SimTensor *t = graph->tensors; t < graph->tensors + graph->tensor_count; t++)
        if (!t->is_virtual && t->type != DTYPE_F32 && t->type != DTYPE_I32 &&
            (t->type != q.type || !is_laid_out_for_heads(t)))
            return NULL;
    SimProgram *engine = copy_of(graph);
    engine->product_type = q.type;
    engine->leaves_keys_unmasked =
        products == BACKWARD_PRODUCTS &&
        ((capability / 10 == 9 && q.sizes[2] % 128 == 64) || sim_fault(FAULT_UNMASKED_CUDNN));
    int64_t elements = q.sizes[0] * q.sizes[1] * q.sizes[2] * q.sizes[3];
    if (capability == 90)
        engine->workspace_bytes = 256;
    else if (products == BACKWARD_PRODUCTS)
        engine->workspace_bytes = elements * 4 + 128;
    if (sums_over_heads(graph))
        engine->workspace_bytes += 2 * elements * dtype_bytes(q.type);
    return engine;
}

cudnnStatus_t sim_descriptor_complete(SimDescriptor *d) {
    if (d->kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
        sim_cudnn_use("finalizing a graph", VALUE(cudnnHandle_t, d, OPERATIONGRAPH_HANDLE), false);
        return read_graph(d);
    }
    if (d->kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
        sim_cudnn_use("finalizing a plan", VALUE(cudnnHandle_t, d, EXECUTION_PLAN_HANDLE), true);
        d->program = copy_of(LINKED(d, EXECUTION_PLAN_ENGINE_CONFIG)->program);
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t *elementCount,
                                       void *arrayOfElements) {
    const SimDescriptor *d = (const SimDescriptor *)descriptor;
    if (!d->finalized || requestedElementCount < 1)
        return sim_refuse(CUDNN_STATUS_BAD_PARAM, "%s: the descriptor is not finalized", __func__);
    if (attributeName == CUDNN_ATTR_ENGINEHEUR_RESULTS && attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        SimDescriptor *engine = *(SimDescriptor **)arrayOfElements;
        engine->program = find_engine(LINKED(d, ENGINEHEUR_OPERATION_GRAPH)->program);
        *elementCount = engine->finalized = engine->program != NULL;
    } else if (attributeName == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE &&
               attributeType == CUDNN_TYPE_INT64) {
        *(int64_t *)arrayOfElements = d->program->workspace_bytes;
        *elementCount = 1;
    } else {
        sim_stop("%s: attribute %d as type %d is not simulated", __func__, attributeName, attributeType);
    }
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t bind(SimTensor *t, const SimDescriptor *pack) {
    int64_t count, pointer_count, place = 0;
    const int64_t *ids = sim_attribute(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, &count);
    void *const *pointers =
        (void *const *)sim_attribute(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, &pointer_count);
    while (place < count && ids[place] != t->id)
        place++;
    if (place == count || count != pointer_count)
        return sim_refuse(CUDNN_STATUS_BAD_PARAM, "cudnnBackendExecute: tensor %ld has no address", t->id);
    if (t->by_value) {
        t->value = *(const float *)pointers[place]; // faults on device memory
        return CUDNN_STATUS_SUCCESS;
    }
    t->data = pointers[place];
    if ((uintptr_t)t->data % t->alignment != 0)
        return sim_refuse(CUDNN_STATUS_BAD_PARAM, "cudnnBackendExecute: tensor %ld is misaligned", t->id);
    sim_memory_require("cudnnBackendExecute", "a tensor", t->data, sim_tensor_span(t) * dtype_bytes(t->type));
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
    const SimDescriptor *plan = (const SimDescriptor *)executionPlan,
                        *pack = (const SimDescriptor *)variantPack;
    sim_cudnn_use(__func__, handle, false);
    if (!plan->finalized || !pack->finalized)
        return sim_refuse(CUDNN_STATUS_BAD_PARAM, "%s: a descriptor is not finalized", __func__);
    SimProgram p = *plan->program;
    for (SimTensor *t = p.tensors; t < p.tensors + p.tensor_count; t++) {
        cudnnStatus_t status = t->is_virtual ? CUDNN_STATUS_SUCCESS : bind(t, pack);
        if (status != CUDNN_STATUS_SUCCESS)
            return status;
    }
    p.workspace = VALUE(void *, pack, VARIANT_PACK_WORKSPACE);
    if (p.workspace_bytes)
        sim_memory_require(__func__, "the workspace", p.workspace, p.workspace_bytes);
    // As the plan counts them: without the scores that the backward pass makes again.
    SimTensor q = {0};
    int counted_products =
        count_products(&p, &q) == FORWARD_PRODUCTS ? FORWARD_PRODUCTS : BACKWARD_PRODUCTS - 1;
    sim_counts.library_flops +=
        q.sizes[0] * q.sizes[1] * q.sizes[2] * q.sizes[2] * q.sizes[3] * 2 * counted_products;
    sim_counts.cudnn_calls++;
    sim_counts.tensor_core_calls++;
    sim_stream_queue(sim_stream(handle->stream), (SimWork){__func__, false, sim_program_run, &p, sizeof p});
    return CUDNN_STATUS_SUCCESS;
}
