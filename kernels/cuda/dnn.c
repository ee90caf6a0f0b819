#include "kernels/cuda/dnn.h"

#include "base/memory.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/fallback.h"
#include "kernels/cuda/inspect.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/table.h"
#include "kernels/cuda/totals.h"
#include "kernels/cuda/workspace.h"

// The fast kernels load 16 bytes at a time.
static bool suits(const Gpu *gpu, const OpCall *call) {
    return !gpu->portable && conv_suits_cudnn(call) &&
           ((uintptr_t)call->in[0].data | (uintptr_t)call->in[1].data | (uintptr_t)call->out[0].data) % 16 ==
               0;
}

static void warn_unavailable(Gpu *gpu, const char *cause) {
    gpu_fall_back(gpu, cause, "%s; such convolutions take the portable path, which is slower. " DNN_REMEDY,
                  cause);
}

#ifdef DIT_WITH_CUDNN

#include "kernels/cuda/dnn_library.h"

typedef struct Dnn {
    const DnnLibrary *library;
    bool ready;
    cudnnTensorDescriptor_t x, out;
    cudnnFilterDescriptor_t weight;
    cudnnConvolutionDescriptor_t convolution;
    Table choices;
} Dnn;

typedef struct {
    bool refused, tried;
} Choice;

// Deterministic, and exact in its arithmetic, unlike the Winograd and FFT algorithms.
static const cudnnConvolutionFwdAlgo_t algorithm = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;

static void start(Gpu *gpu) {
    Dnn *dnn = gpu->dnn = NEW(Dnn, 1);
    dnn->library = dnn_library_of(gpu);
    if (dnn->library->cause) {
        warn_unavailable(gpu, dnn->library->cause);
        return;
    }
    cudnnStatus_t status = dnn->library->cudnnCreateTensorDescriptor(&dnn->x);
    THEN(status, dnn->library->cudnnCreateTensorDescriptor(&dnn->out));
    THEN(status, dnn->library->cudnnCreateFilterDescriptor(&dnn->weight));
    THEN(status, dnn->library->cudnnCreateConvolutionDescriptor(&dnn->convolution));
    dnn->ready = status == CUDNN_STATUS_SUCCESS;
    if (!dnn->ready)
        warn_unavailable(gpu, "cuDNN does not start on this GPU and driver");
}

static void close_convolution(Dnn *dnn) {
    if (!dnn)
        return;
    if (dnn->x)
        dnn->library->cudnnDestroyTensorDescriptor(dnn->x);
    if (dnn->out)
        dnn->library->cudnnDestroyTensorDescriptor(dnn->out);
    if (dnn->weight)
        dnn->library->cudnnDestroyFilterDescriptor(dnn->weight);
    if (dnn->convolution)
        dnn->library->cudnnDestroyConvolutionDescriptor(dnn->convolution);
    table_clear(&dnn->choices);
    free(dnn);
}

void dnn_close(Gpu *gpu) {
    close_convolution(gpu->dnn);
    dnn_library_close(gpu->cudnn);
}

// NULL when the call is for the portable path.
static Choice *choose(Gpu *gpu, const OpCall *call) {
    if (!suits(gpu, call))
        return NULL;
    gpu_attention_wait_for_plans(gpu);
    if (!gpu->dnn)
        start(gpu);
    if (!gpu->dnn->ready)
        return NULL;
    const ImageParams *p = &call->params.image;
    TableKey key = {
        {p->height, p->width, p->stride, p->pad, call->in[0].cols, call->out[0].cols, call->in[0].type}};
    Choice *choice = table_value(&gpu->dnn->choices, &key, sizeof *choice);
    return choice->refused ? NULL : choice;
}

static void fall_back(Gpu *gpu, const OpCall *call, Choice *choice, const char *fault) {
    const ImageParams *p = &call->params.image;
    choice->refused = true;
    gpu_fall_back(gpu, fault,
                  "cuDNN %s a convolution of %lld x %lld pixels from %lld to %lld channels in %s; such "
                  "convolutions take the portable path, which is slower",
                  fault, (long long)p->width, (long long)p->height, (long long)call->in[0].cols,
                  (long long)call->out[0].cols, dtype_name(call->in[0].type));
}

static cudnnStatus_t describe(Dnn *dnn, const OpCall *call, size_t *workspace_bytes) {
    const ImageParams *p = &call->params.image;
    int inputs = (int)call->in[0].cols, outputs = (int)call->out[0].cols;
    bool narrow = call->in[0].type != DTYPE_F32;
    cudnnDataType_t type = dnn_type(call->in[0].type);
    cudnnStatus_t status = dnn->library->cudnnSetTensor4dDescriptor(dnn->x, CUDNN_TENSOR_NHWC, type, 1,
                                                                    inputs, (int)p->height, (int)p->width);
    THEN(status, dnn->library->cudnnSetTensor4dDescriptor(dnn->out, CUDNN_TENSOR_NHWC, type, 1, outputs,
                                                          (int)p->out_height, (int)p->out_width));
    THEN(status, dnn->library->cudnnSetFilter4dDescriptor(dnn->weight, type, CUDNN_TENSOR_NHWC, outputs,
                                                          inputs, 3, 3));
    THEN(status,
         dnn->library->cudnnSetConvolution2dDescriptor(dnn->convolution, p->pad, p->pad, p->stride, p->stride,
                                                       1, 1, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
    // The default would take TF32 for fp32.
    THEN(status, dnn->library->cudnnSetConvolutionMathType(dnn->convolution,
                                                           narrow ? CUDNN_TENSOR_OP_MATH : CUDNN_FMA_MATH));
    THEN(status, dnn->library->cudnnGetConvolutionForwardWorkspaceSize(dnn->library->handle, dnn->x,
                                                                       dnn->weight, dnn->convolution,
                                                                       dnn->out, algorithm, workspace_bytes));
    return status;
}

static bool convolve(Gpu *gpu, const OpCall *call, Choice *choice, Error *error) {
    Dnn *dnn = gpu->dnn;
    size_t bytes = 0;
    if (describe(dnn, call, &bytes) != CUDNN_STATUS_SUCCESS) {
        fall_back(gpu, call, choice, "has no algorithm for");
        return true;
    }
    if (bytes > (size_t)cuda_workspace_bytes(&gpu->device.info, call)) {
        // cuDNN copies a whole RGB image to pad its channels. Falling back is expected then, so do not warn.
        choice->refused = true;
        if ((call->in[0].cols | call->out[0].cols) % 8 == 0)
            fall_back(gpu, call, choice, "asks for more workspace than is planned for");
        return true;
    }
    // cuDNN adds the sum to the bias, which in most of its kernels rounds once.
    if (!gpu_spread_bias(gpu, call->out[0], (Matrix){0}, call->in[2], error))
        return false;
    const float one = 1;
    if (dnn->library->cudnnConvolutionForward(dnn->library->handle, &one, dnn->x, call->in[0].data,
                                              dnn->weight, call->in[1].data, dnn->convolution, algorithm,
                                              call->workspace, bytes, &one, dnn->out,
                                              call->out[0].data) == CUDNN_STATUS_SUCCESS)
        return true;
    // A fault of earlier work also ends here, and is not cuDNN's.
    if (!gpu_synchronize(gpu, error))
        return false;
    fall_back(gpu, call, choice, "refuses");
    return true;
}

static bool trial(Gpu *gpu, const OpCall *call, Choice *choice, Error *error) {
    if (choice->tried)
        return true;
    bool right;
    if (!inspect_prepare_conv(gpu, call, error) || !convolve(gpu, call, choice, error) ||
        !inspect_compare(gpu, &call->out[0], &right, error))
        return false;
    choice->tried = true;
    if (!right && !choice->refused)
        fall_back(gpu, call, choice, "gives wrong values for");
    return true;
}

bool dnn_conv(Gpu *gpu, const OpCall *call, bool warming, bool *taken, Error *error) {
    Choice *choice = choose(gpu, call);
    bool ok = !choice || (warming ? trial : convolve)(gpu, call, choice, error);
    *taken = choice && !choice->refused;
    return ok;
}

#else

typedef struct Dnn {
    bool told;
} Dnn;

bool dnn_conv(Gpu *gpu, const OpCall *call, bool warming, bool *taken, Error *error) {
    (void)warming, (void)error;
    *taken = false;
    if (!gpu->dnn && suits(gpu, call)) {
        gpu->dnn = NEW(Dnn, 1);
        warn_unavailable(gpu, DNN_NOT_BUILT);
    }
    return true;
}

void dnn_close(Gpu *gpu) {
    free(gpu->dnn);
}

#endif
