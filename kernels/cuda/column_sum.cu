// Sums over rows. A block sums one strip of rows of one sample, in a few columns; a second launch of the same
// kernel joins the strips.
#include "kernels/cuda/pack.cuh"

extern "C" {
#include "kernels/cuda/workspace.h"
}

enum { LANES = 8, BLOCK_COLS = LANES * PACK }; // a cache line of bf16

// `out` has `samples` rows for each strip.
struct Pass {
    Matrix out, x, factor;
    int64_t samples, strip_rows;
    bool accumulate;
};

static __global__ void column_sum_kernel(Pass p) {
    int64_t across = (p.x.cols + BLOCK_COLS - 1) / BLOCK_COLS;
    int64_t out_row = blockIdx.x / across, first_col = blockIdx.x % across * BLOCK_COLS;
    int64_t first = out_row / p.samples * p.strip_rows,
            col = first_col + (int64_t)(threadIdx.x % LANES) * PACK;
    int64_t end = first + p.strip_rows < p.x.rows ? first + p.strip_rows : p.x.rows;
    Pack sum = pack_of(0);
    for (int64_t row = first + threadIdx.x / LANES * p.samples + out_row % p.samples;
         row < end && col < p.x.cols; row += BLOCK / LANES * p.samples) {
        Pack term = load(p.x, row, col), factor = load_or(p.factor, row, col, 1);
        EACH(i) sum.v[i] += term.v[i] * factor.v[i];
    }
    float total = sum_down_block(sum, LANES);
    col = first_col + threadIdx.x;
    if (threadIdx.x < BLOCK_COLS && col < p.x.cols)
        store_one(p.out, out_row, col, p.accumulate ? load_one(p.out, out_row, col) + total : total);
}

static bool launch_pass(Gpu *gpu, const Pass &pass, Error *error) {
    return launch(gpu, pass.out.rows * divide_up(pass.x.cols, BLOCK_COLS), BLOCK, error, column_sum_kernel,
                  pass);
}

bool gpu_join_strips(Gpu *gpu, Matrix out, Matrix sums, bool accumulate, Error *error) {
    return launch_pass(gpu, {out, sums, {}, out.rows, sums.rows, accumulate}, error);
}

bool gpu_column_sum(Gpu *gpu, const OpCall *call, Error *error) {
    const Matrix &out = call->out[0], &x = call->in[0], &factor = call->in[1];
    int64_t strips = column_sum_strips(call), strip_rows = COLUMN_SUM_STRIP_TOKENS * out.rows;
    if (strips <= 1)
        return launch_pass(gpu, {out, x, factor, out.rows, strip_rows, call->params.accumulate}, error);
    Matrix sums = workspace_matrix(call, 0, DTYPE_F32, strips * out.rows, out.cols);
    return launch_pass(gpu, {sums, x, factor, out.rows, strip_rows, false}, error) &&
           gpu_join_strips(gpu, out, sums, call->params.accumulate, error);
}
