#include "kernels/cuda/conv.h"

#include "base/memory.h"
#include "kernels/cuda/blas.h"
#include "kernels/cuda/dnn.h"
#include "kernels/cuda/workspace.h"

static bool convolve_portably(Gpu *gpu, const OpCall *call, bool warming, Error *error) {
    const Matrix *weight = &call->in[1], *out = &call->out[0];
    int64_t chunk = conv_chunk_pixels(call);
    for (int64_t first = 0; first < out->rows; first += chunk) {
        int64_t pixels = min_i64(chunk, out->rows - first);
        Product product = {.a = workspace_matrix(call, 0, weight->type, pixels, weight->cols),
                           .b = *weight,
                           .bias = call->in[2],
                           .out = matrix_part(*out, first, pixels, 0, out->cols),
                           .params = {.transpose_b = true, .alpha = 1},
                           .count = 1};
        bool ok = warming ? blas_warm_up(gpu, &product, error)
                          : gpu_unfold(gpu, product.a, call->in[0], call->params.image, first, error) &&
                                blas_multiply(gpu, &product, error);
        if (!ok)
            return false;
    }
    return true;
}

bool gpu_conv(Gpu *gpu, const OpCall *call, bool warming, Error *error) {
    bool taken;
    return dnn_conv(gpu, call, warming, &taken, error) &&
           (taken || convolve_portably(gpu, call, warming, error));
}
