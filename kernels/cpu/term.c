#include "kernels/cpu/term.h"

enum { CHUNK_ROWS = 2 * PRODUCT_ROWS };

Term term_for(const Cpu *cpu, const OpCall *call, int64_t cols, int64_t *floats) {
    const LoraParams *p = &call->params.lora;
    Term term = {.cpu = cpu, .call = call};
    if (!p->count)
        return term;
    int64_t rank = 0;
    for (int i = 0; i < p->count; i++)
        rank = max_i64(rank, p->segments[i].rank);
    term.left_stride = scratch_stride(rank);
    term.sums_stride = scratch_stride(cols);
    term.left = scratch_take(floats, CHUNK_ROWS * term.left_stride);
    term.right = scratch_take(floats, rank * (cols + (int64_t)p->count * LINE_FLOATS));
    term.sums = scratch_take(floats, CHUNK_ROWS * term.sums_stride);
    return term;
}

// What one segment has of some columns of the output.
typedef struct {
    int64_t col, cols; // none if `cols` is not positive
    Matrix left, right;
    const Multiplier *multiplier;
    int64_t packed_floats;
} Piece;

static Piece piece_of(const Term *term, int segment, int64_t col, int64_t cols) {
    const OpCall *call = term->call;
    LoraSegment s = call->params.lora.segments[segment];
    Piece piece = {.col = max_i64(col, s.first_col)};
    piece.cols = min_i64(col + cols, s.first_col + s.cols) - piece.col;
    if (piece.cols <= 0)
        return piece;
    bool forward = product_is_forward(call);
    piece.left = segment_ranks(call->in[IN_TERM_LEFT], s);
    piece.right = stored_part(&call->in[IN_TERM_RIGHT + segment], forward, 0, s.rank, piece.col - s.first_col,
                              piece.cols);
    piece.multiplier =
        cpu_multiplier(term->cpu, piece.right.type, !forward || multiplier_takes_rows(&piece.right));
    piece.packed_floats = s.rank * round_up(piece.cols, LINE_FLOATS);
    return piece;
}

void term_pack(const Term *term, float *scratch, int64_t col, int64_t cols) {
    float *right = scratch + term->right;
    for (int i = 0; i < term->call->params.lora.count; i++) {
        Piece piece = piece_of(term, i, col, cols);
        const Multiplier *m = piece.multiplier;
        if (piece.cols > 0)
            (product_is_forward(term->call) ? m->pack_transposed : m->pack)(right, &piece.right,
                                                                            term->cpu->kernels->panel_cols);
        right += piece.packed_floats;
    }
}

void term_add(const Term *term, float *scratch, const Matrix *sums, int64_t row, int64_t col) {
    const LoraParams *p = &term->call->params.lora;
    const float *right = scratch + term->right;
    for (int i = 0; i < p->count; i++) {
        Piece piece = piece_of(term, i, col, sums->cols);
        const Multiplier *m = piece.multiplier;
        for (int64_t done = 0; piece.cols > 0 && done < sums->rows; done += CHUNK_ROWS) {
            int64_t rows = min_i64(CHUNK_ROWS, sums->rows - done);
            Matrix left = matrix_part(piece.left, row + done, rows, 0, piece.left.cols);
            Matrix product = matrix_of_floats(scratch + term->sums, rows, piece.cols, term->sums_stride);
            Matrix to = matrix_part(*sums, done, rows, piece.col - col, piece.cols);
            multiplier_stage(m, scratch + term->left, term->left_stride, &left);
            m->multiply(&(Product){rows, piece.cols, multiplier_words(m, left.cols), scratch + term->left,
                                   term->left_stride, 1, right, product.data, product.stride, false, NULL});
            term->cpu->kernels->finish(&to, &product, p->segments[i].scale, &(Matrix){0}, true);
        }
        right += piece.packed_floats;
    }
}
