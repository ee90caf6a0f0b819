#include "kernels/cuda/kronecker.h"

#include "base/memory.h"
#include "kernels/cuda/blas.h"
#include "kernels/cuda/kronecker_layout.h"

bool gpu_kronecker(Gpu *gpu, const OpCall *call, bool warming, Error *error) {
    KroneckerLayout layout = kronecker_layout(call);
    GemmBatch batch = layout.batch;
    int64_t elements = batch.out.rows * batch.out.cols;
    for (int64_t first = 0; first < batch.count; first += layout.at_once) {
        OpCall gemm = gemm_batch_call(&batch, first);
        Product p = gemm_product(&gemm);
        p.count = min_i64(layout.at_once, batch.count - first);
        if (layout.bytes) {
            p.out.data = call->workspace;
            p.params.accumulate = first > 0;
        }
        if (p.count > 1) {
            p.a_step = batch.a_step;
            p.b_step = batch.b_step;
            p.out_step = layout.bytes ? elements : batch.out_step;
        }
        if (!(warming ? blas_warm_up : blas_multiply)(gpu, &p, error))
            return false;
    }
    return warming || !layout.bytes ||
           gpu_join_strips(gpu, (Matrix){batch.out.data, DTYPE_F32, 1, elements, elements},
                           (Matrix){call->workspace, DTYPE_F32, layout.at_once, elements, elements}, true,
                           error);
}
