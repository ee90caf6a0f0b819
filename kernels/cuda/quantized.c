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

// The output's columns from `first` on, for the rows that `result` holds and `x` has rounded. Tensor cores
// take int8 only with the depth along the rows of both operands, so the backward product transposes its
// weights.
static bool int8_columns(Gpu *gpu, const OpCall *call, Matrix x, Int8Result result, int64_t first,
                         bool warming, Error *error) {
    Int8Layout layout = int8_layout(call);
    bool backward = call->params.quantized.backward;
    int64_t cols = min_i64(layout.cols, result.out.cols - first);
    Product product = {.a = x,
                       .b = backward ? workspace_matrix(call, layout.transposed, DTYPE_U8, cols, x.cols)
                                     : matrix_part(call->in[1], first, cols, 0, x.cols),
                       .out = workspace_matrix(call, layout.sums, DTYPE_I32, x.rows, cols),
                       .params = {.transpose_b = true, .alpha = 1},
                       .count = 1};
    if (warming)
        return blas_warm_up(gpu, &product, error);
    result.sums = product.out;
    result.out = matrix_part(result.out, 0, x.rows, first, cols);
    result.side.scales = matrix_part(result.side.scales, 0, 1, first, cols);
    if (result.bias.rows)
        result.bias = matrix_part(result.bias, 0, 1, first, cols);
    return (!backward ||
            gpu_transpose_bytes(gpu, product.b, matrix_part(call->in[1], 0, x.cols, first, cols), error)) &&
           blas_multiply(gpu, &product, error) && gpu_finish_int8(gpu, &result, error);
}

bool gpu_int8_gemm(Gpu *gpu, const OpCall *call, bool warming, Error *error) {
    Int8Layout layout = int8_layout(call);
    QuantizedParams p = call->params.quantized;
    Matrix x = call->in[0], codes = call->in[1], out = call->out[0];
    Int8Side of_rows = {workspace_matrix(call, layout.row_scales, DTYPE_F32, 1, codes.rows), QUANT_GROUP};
    Int8Side of_cols = {call->in[3], rotation_width(quantized_inputs(call))};
    float *steps = workspace_matrix(call, layout.steps, DTYPE_F32, 1, layout.rows).data;
    bool ok = warming || gpu_gather_row_scales(gpu, of_rows.scales, codes, quantized_inputs(call), error);
    for (int64_t row = 0; ok && row < x.rows; row += layout.rows) {
        int64_t rows = min_i64(layout.rows, x.rows - row);
        Matrix bytes = workspace_matrix(call, layout.x, DTYPE_U8, rows, x.cols);
        Int8Result result = {.out = matrix_part(out, row, rows, 0, out.cols),
                             .bias = call->in[2],
                             .steps = steps,
                             .side = p.backward ? of_cols : of_rows,
                             .accumulate = p.accumulate};
        ok = warming || gpu_round_to_int8(gpu, bytes, steps, matrix_part(x, row, rows, 0, x.cols),
                                          p.backward ? of_rows : of_cols, error);
        for (int64_t col = 0; ok && col < out.cols; col += layout.cols)
            ok = int8_columns(gpu, call, bytes, result, col, warming, error);
    }
    return ok;
}
