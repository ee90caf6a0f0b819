#include "kernels/cuda/quantized.h"

#include "base/memory.h"
#include "kernels/cuda/blas.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/workspace.h"

bool gpu_quantized_gemm(Gpu *gpu, const OpCall *call, bool warming, Error *error) {
    QuantizedLayout layout = quantized_layout(call);
    int64_t cols = layout.cols;
    for (int64_t first = 0; first < call->out[0].cols; first += cols) {
        QuantizedPanel panel = quantized_panel(call, first, min_i64(cols, call->out[0].cols - first));
        const OpCall *gemm = &panel.gemm;
        Product product = gemm_product(gemm);
        product.sums = workspace_matrix(call, layout.sums, DTYPE_F32, layout.sums_rows, product.out.cols);
        if (warming ? !blas_warm_up(gpu, &product, error)
                    : !gpu_dequantize(gpu, gemm->in[1], panel.part, error) ||
                          !gpu_fill_margins(gpu, gemm, error) || !blas_multiply(gpu, &product, error))
            return false;
    }
    return true;
}
