#include "tests/sim/libraries/cudnn_descriptor.h"

#include "base/memory.h"
#include "tests/sim/device/report.h"
#include "tests/sim/libraries/context.h"

typedef struct {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    bool required;
} Rule;

#define NEEDS(name, type) \
    { CUDNN_ATTR_##name, CUDNN_TYPE_##type, true }
#define TAKES(name, type) \
    { CUDNN_ATTR_##name, CUDNN_TYPE_##type, false }
#define LINKS(name) NEEDS(name, BACKEND_DESCRIPTOR)
#define KIND(kind, ...)                                                                    \
    {                                                                                      \
        CUDNN_BACKEND_##kind##_DESCRIPTOR, sizeof((Rule[]){__VA_ARGS__}) / sizeof(Rule), { \
            __VA_ARGS__                                                                    \
        }                                                                                  \
    }

typedef struct {
    cudnnBackendDescriptorType_t kind;
    int count;
    Rule rules[SIM_MOST_ATTRIBUTES];
} Kind;

static const Kind kinds[] = {
    KIND(TENSOR, NEEDS(TENSOR_DATA_TYPE, DATA_TYPE), NEEDS(TENSOR_DIMENSIONS, INT64),
         NEEDS(TENSOR_STRIDES, INT64), NEEDS(TENSOR_UNIQUE_ID, INT64), NEEDS(TENSOR_BYTE_ALIGNMENT, INT64),
         TAKES(TENSOR_IS_VIRTUAL, BOOLEAN), TAKES(TENSOR_IS_BY_VALUE, BOOLEAN)),
    KIND(POINTWISE, NEEDS(POINTWISE_MODE, POINTWISE_MODE), NEEDS(POINTWISE_MATH_PREC, DATA_TYPE),
         TAKES(POINTWISE_AXIS, INT64)),
    KIND(REDUCTION, NEEDS(REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE),
         NEEDS(REDUCTION_COMP_TYPE, DATA_TYPE)),
    KIND(MATMUL, NEEDS(MATMUL_COMP_TYPE, DATA_TYPE)),
    KIND(OPERATION_POINTWISE, LINKS(OPERATION_POINTWISE_PW_DESCRIPTOR), LINKS(OPERATION_POINTWISE_XDESC),
         TAKES(OPERATION_POINTWISE_BDESC, BACKEND_DESCRIPTOR),
         TAKES(OPERATION_POINTWISE_TDESC, BACKEND_DESCRIPTOR), LINKS(OPERATION_POINTWISE_YDESC)),
    KIND(OPERATION_REDUCTION, LINKS(OPERATION_REDUCTION_DESC), LINKS(OPERATION_REDUCTION_XDESC),
         LINKS(OPERATION_REDUCTION_YDESC)),
    KIND(OPERATION_MATMUL, LINKS(OPERATION_MATMUL_DESC), LINKS(OPERATION_MATMUL_ADESC),
         LINKS(OPERATION_MATMUL_BDESC), LINKS(OPERATION_MATMUL_CDESC),
         TAKES(OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, BACKEND_DESCRIPTOR),
         TAKES(OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, BACKEND_DESCRIPTOR),
         TAKES(OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, BACKEND_DESCRIPTOR)),
    KIND(OPERATION_RESHAPE, LINKS(OPERATION_RESHAPE_XDESC), LINKS(OPERATION_RESHAPE_YDESC)),
    KIND(OPERATIONGRAPH, LINKS(OPERATIONGRAPH_OPS), NEEDS(OPERATIONGRAPH_HANDLE, HANDLE)),
    KIND(ENGINEHEUR, LINKS(ENGINEHEUR_OPERATION_GRAPH), NEEDS(ENGINEHEUR_MODE, HEUR_MODE)),
    KIND(ENGINECFG, LINKS(ENGINECFG_ENGINE)),
    KIND(EXECUTION_PLAN, LINKS(EXECUTION_PLAN_ENGINE_CONFIG), NEEDS(EXECUTION_PLAN_HANDLE, HANDLE)),
    KIND(VARIANT_PACK, NEEDS(VARIANT_PACK_UNIQUE_IDS, INT64), NEEDS(VARIANT_PACK_DATA_POINTERS, VOID_PTR),
         NEEDS(VARIANT_PACK_WORKSPACE, VOID_PTR)),
};

static const Kind *kind_of(const SimDescriptor *d) {
    for (int i = 0; i < COUNT_OF(kinds); i++)
        if (kinds[i].kind == d->kind)
            return &kinds[i];
    sim_stop("cuDNN's descriptor type %d is not simulated", d->kind);
}

static int place_of(const SimDescriptor *d, cudnnBackendAttributeName_t name) {
    const Kind *kind = kind_of(d);
    for (int i = 0; i < kind->count; i++)
        if (kind->rules[i].name == name)
            return i;
    sim_stop("attribute %d of cuDNN's descriptor type %d is not simulated", name, d->kind);
}

const void *sim_attribute(const SimDescriptor *d, cudnnBackendAttributeName_t name, int64_t *count) {
    if (count)
        *count = d->attributes[place_of(d, name)].count;
    return d->attributes[place_of(d, name)].values;
}

const SimDescriptor *sim_linked(const SimDescriptor *d, cudnnBackendAttributeName_t name) {
    const SimDescriptor *const *links = (const SimDescriptor *const *)sim_attribute(d, name, NULL);
    return links ? links[0] : NULL;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor) {
    if (descriptorType == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
        sim_cudnn_require_cublaslt();
    SimDescriptor *d = NEW(SimDescriptor, 1);
    d->kind = descriptorType;
    *descriptor = (cudnnBackendDescriptor_t)d;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    SimDescriptor *d = (SimDescriptor *)descriptor;
    for (int i = 0; i < SIM_MOST_ATTRIBUTES; i++)
        free(d->attributes[i].values);
    free(d->program);
    free(d);
    return CUDNN_STATUS_SUCCESS;
}

static size_t value_bytes(cudnnBackendAttributeType_t type) {
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR || type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_VOID_PTR)
        return sizeof(void *);
    return type == CUDNN_TYPE_INT64     ? sizeof(int64_t)
           : type == CUDNN_TYPE_BOOLEAN ? sizeof(bool)
                                        : sizeof(int);
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType, int64_t elementCount,
                                       const void *arrayOfElements) {
    SimDescriptor *d = (SimDescriptor *)descriptor;
    int place = place_of(d, attributeName);
    if (d->finalized || attributeType != kind_of(d)->rules[place].type || elementCount < 1)
        return sim_refuse(CUDNN_STATUS_BAD_PARAM, "%s: attribute %d has another type, or comes too late",
                          __func__, attributeName);
    for (int64_t i = 0; attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < elementCount; i++)
        if (!((const SimDescriptor *const *)arrayOfElements)[i]->finalized)
            return sim_refuse(CUDNN_STATUS_BAD_PARAM,
                              "%s: attribute %d is given a descriptor that is not finalized", __func__,
                              attributeName);
    size_t bytes = value_bytes(attributeType);
    free(d->attributes[place].values);
    d->attributes[place].values =
        memcpy(memory_new(elementCount, bytes), arrayOfElements, elementCount * bytes);
    d->attributes[place].count = elementCount;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
    SimDescriptor *d = (SimDescriptor *)descriptor;
    const Kind *kind = kind_of(d);
    for (int i = 0; i < kind->count; i++)
        if (kind->rules[i].required && !d->attributes[i].values)
            return sim_refuse(CUDNN_STATUS_BAD_PARAM, "%s: attribute %d is unset", __func__,
                              kind->rules[i].name);
    cudnnStatus_t status = sim_descriptor_complete(d);
    d->finalized = status == CUDNN_STATUS_SUCCESS;
    return status;
}
