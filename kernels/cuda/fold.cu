// Copies the two sides of a low-rank term into the margins of a GEMM's operands.
#include "kernels/cuda/pack.cuh"

// The margins, and the sides that go into them. All else in them becomes zero.
struct Fold {
    Matrix x_margin, weight_margin, left, rights[LORA_MAX_SEGMENTS];
    LoraSegment segments[LORA_MAX_SEGMENTS];
    float left_scale; // the right sides take the rest of their segments' scales
};

// Zero outside the matrix.
DEVICE Pack load_scaled(const Matrix &m, int64_t row, int64_t col, float scale) {
    if (row < 0 || row >= m.rows || col < 0 || col >= m.cols)
        return pack_of(0);
    Pack pack = load(m, row, col);
    EACH(i) pack.v[i] *= scale;
    return pack;
}

// Forward, each B_i is a block of the margin's diagonal. Backward, A is its first rows.
DEVICE Pack right_side(const Fold &f, int64_t row, int64_t col) {
    Matrix right = f.rights[0];
    LoraSegment s = f.segments[0];
#pragma unroll
    for (int i = 1; i < LORA_MAX_SEGMENTS; i++)
        if (f.rights[i].rows && row >= f.segments[i].first_col)
            right = f.rights[i], s = f.segments[i];
    return load_scaled(right, row - s.first_col, col - s.first_rank, s.scale);
}

static __global__ void fold_kernel(Fold f) {
    int64_t row, col;
    if (find_pack(f.x_margin.rows, f.x_margin.cols, &row, &col))
        store(f.x_margin, row, col, load_scaled(f.left, row, col, f.left_scale));
    if (find_pack(f.weight_margin.rows, f.weight_margin.cols, &row, &col))
        store(f.weight_margin, row, col, right_side(f, row, col));
}

static int64_t packs_of(Matrix m) {
    return m.rows * divide_up(m.cols, PACK);
}

bool gpu_fill_margins(Gpu *gpu, const OpCall *gemm, Error *error) {
    const LoraParams *p = &gemm->params.lora;
    if (!p->count)
        return true;
    Matrix x = gemm->in[0], w = gemm->in[1];
    Fold f = {};
    f.x_margin = matrix_part(x, 0, x.rows, x.cols, p->margin);
    f.weight_margin = product_is_forward(gemm) ? matrix_part(w, 0, w.rows, w.cols, p->margin)
                                               : matrix_part(w, w.rows, p->margin, 0, w.cols);
    f.left = gemm->in[IN_TERM_LEFT];
    float least = 1;
    for (int i = 0; i < p->count; i++)
        least = fminf(least, fabsf(p->segments[i].scale));
    // For fp16's range: the activations never grow, and the far smaller B never shrinks.
    f.left_scale = least > 0 ? least : 1;
    for (int i = 0; i < p->count; i++) {
        f.rights[i] = gemm->in[IN_TERM_RIGHT + i], f.segments[i] = p->segments[i];
        f.segments[i].scale /= f.left_scale;
    }
    return launch_threads(gpu, max_i64(packs_of(f.x_margin), packs_of(f.weight_margin)), error, fold_kernel,
                          f);
}
