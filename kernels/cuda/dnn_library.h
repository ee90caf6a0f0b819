// cuDNN's functions, found at run time, and a handle. Built only where make found cuDNN's headers.
#pragma once

#include "kernels/cuda/gpu.h"

#include <cudnn.h>

#define FOR_EACH_DNN_FUNCTION(X)               \
    X(cudnnGetVersion)                         \
    X(cudnnGetCudartVersion)                   \
    X(cudnnCreate)                             \
    X(cudnnDestroy)                            \
    X(cudnnSetStream)                          \
    X(cudnnCreateTensorDescriptor)             \
    X(cudnnDestroyTensorDescriptor)            \
    X(cudnnSetTensor4dDescriptor)              \
    X(cudnnCreateFilterDescriptor)             \
    X(cudnnDestroyFilterDescriptor)            \
    X(cudnnSetFilter4dDescriptor)              \
    X(cudnnCreateConvolutionDescriptor)        \
    X(cudnnDestroyConvolutionDescriptor)       \
    X(cudnnSetConvolution2dDescriptor)         \
    X(cudnnSetConvolutionMathType)             \
    X(cudnnGetConvolutionForwardWorkspaceSize) \
    X(cudnnConvolutionForward)                 \
    X(cudnnBackendCreateDescriptor)            \
    X(cudnnBackendDestroyDescriptor)           \
    X(cudnnBackendSetAttribute)                \
    X(cudnnBackendGetAttribute)                \
    X(cudnnBackendFinalize)                    \
    X(cudnnBackendExecute)

typedef struct DnnLibrary {
#define DECLARE(name) __typeof__(name) *(name);
    FOR_EACH_DNN_FUNCTION(DECLARE)
#undef DECLARE
    cudnnHandle_t handle; // for one thread at a time
    char *cause;          // why it has not started, or NULL
    int cuda_major;       // that it was built for
    int compiler_version; // of NVRTC, as 12080 for 12.8; 0 if none loads
} DnnLibrary;

// Runs `call` unless an earlier one has failed.
#define THEN(status, call) ((status) = (status) == CUDNN_STATUS_SUCCESS ? (call) : (status))

// Makes no handle. Returns NULL, or the cause of its failure, which the caller frees.
char *dnn_library_load(DnnLibrary *library);
// Started by the first call. A GPU has only one, since each handle takes device memory that no plan counts.
const DnnLibrary *dnn_library_of(Gpu *gpu);
void dnn_library_close(DnnLibrary *library); // accepts NULL

static inline cudnnDataType_t dnn_type(DType type) {
    if (type == DTYPE_I32)
        return CUDNN_DATA_INT32;
    return type == DTYPE_F32 ? CUDNN_DATA_FLOAT : type == DTYPE_F16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}
