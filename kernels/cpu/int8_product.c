// OP_INT8_GEMM. Some rows of x are rotated and rounded, and then tiles of the output are shared out as in
// product.c. A tile is one rotation wide, and its weights are packed a pass at a time, to stay in the L2
// cache.
#include "kernels/cpu/backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/term.h"
#include "kernels/quantized.h"

enum { TILE_COLS = WIDEST_ROTATION, MIN_TILE_ROWS = 48, PASS_DEPTH = 4 * INT8_BLOCK };
enum { MAX_CHUNK_ROWS = 1536, GROUP_ROWS = 2 * INT8_ROWS };

typedef struct {
    const Cpu *cpu;
    const OpCall *call;
    int threads;
    int64_t depth, cols, chunk_rows, tile_rows;
    int64_t x_stride, blocks_stride, sums_stride;
    int64_t row_scales, x, blocks, workers; // in the workspace, counted in floats
    int64_t sums, weights, worker_floats;   // in a worker's part of it
    Term term;
    Int8Side before, after;
    int64_t first_row, rows; // of the present chunk
} Plan;

static int64_t tile_count(const Plan *p, int64_t rows) {
    return divide_up(rows, p->tile_rows) * divide_up(p->cols, TILE_COLS);
}

static Plan plan_for(const Cpu *cpu, int threads, const OpCall *call) {
    Plan p = {.cpu = cpu, .call = call, .depth = call->in[0].cols, .cols = call->out[0].cols};
    p.chunk_rows = even_part(call->in[0].rows, MAX_CHUNK_ROWS, INT8_ROWS);
    p.threads = parallel_threads(threads, (double)(p.chunk_rows + 8) * (double)p.cols * (double)p.depth / 32);
    for (int64_t down = 1;; down++) {
        p.tile_rows = round_up(divide_up(p.chunk_rows, down), INT8_ROWS);
        if (parallel_is_balanced(p.threads, tile_count(&p, p.chunk_rows)) || p.tile_rows <= MIN_TILE_ROWS)
            break;
    }
    p.x_stride = 4 * scratch_stride(p.depth / 4);
    p.blocks_stride = divide_up(p.depth, INT8_BLOCK);
    p.sums_stride = scratch_stride(min_i64(p.cols, TILE_COLS));
    p.row_scales = scratch_take(&p.workers, call->in[1].rows);
    p.x = scratch_take(&p.workers, p.chunk_rows * p.x_stride / 4);
    p.blocks = scratch_take(&p.workers, p.chunk_rows * p.blocks_stride * (int64_t)sizeof(Int8Block) / 4);
    p.sums = scratch_take(&p.worker_floats, p.tile_rows * p.sums_stride);
    p.weights = scratch_take(&p.worker_floats, min_i64(p.depth, PASS_DEPTH) * min_i64(p.cols, TILE_COLS) / 4);
    p.term = term_for(cpu, call, min_i64(p.cols, TILE_COLS), &p.worker_floats);
    return p;
}

int64_t int8_product_workspace_bytes(int threads, const OpCall *call) {
    Plan p = plan_for(NULL, threads, call);
    int64_t workers = min_i64(p.threads, tile_count(&p, p.chunk_rows));
    return (p.workers + workers * p.worker_floats) * (int64_t)sizeof(float);
}

static float *workspace_at(const Plan *p, int64_t offset) {
    return (float *)p->call->workspace + offset;
}

static uint8_t *codes_of_row(const Plan *p, int64_t row) {
    return (uint8_t *)workspace_at(p, p->x) + row * p->x_stride;
}

static Int8Block *blocks_of_row(const Plan *p, int64_t row) {
    return (Int8Block *)workspace_at(p, p->blocks) + row * p->blocks_stride;
}

// The chunk's last row also fills up the last register tile.
static void round_rows(const void *context, int64_t task, int worker) {
    (void)worker;
    const Plan *p = context;
    for (int64_t row = task * INT8_ROWS; row < (task + 1) * INT8_ROWS; row++)
        p->cpu->kernels->round_to_int8(&p->call->in[0], p->first_row + min_i64(row, p->rows - 1), &p->before,
                                       p->cpu->int8_tile->largest_x, codes_of_row(p, row),
                                       blocks_of_row(p, row));
}

static void finish(const Plan *p, float *scratch, const Matrix *sums, int64_t row, int64_t col) {
    const Matrix *bias = &p->call->in[2];
    Matrix out = matrix_part(p->call->out[0], p->first_row + row, sums->rows, col, sums->cols);
    Matrix offset = bias->rows ? matrix_part(*bias, 0, 1, col, sums->cols) : *bias;
    p->cpu->kernels->rotate_back(sums, &(Int8Side){p->after.scales + col, p->after.rotation});
    term_add(&p->term, scratch, sums, p->first_row + row, col);
    p->cpu->kernels->finish(&out, sums, 1, &offset, p->call->params.quantized.accumulate);
}

static void run_tile(const void *context, int64_t task, int worker) {
    const Plan *p = context;
    const Kernels *kernels = p->cpu->kernels;
    float *scratch = workspace_at(p, p->workers + worker * p->worker_floats);
    uint8_t *weights = (uint8_t *)(scratch + p->weights);
    int64_t down = divide_up(p->rows, p->tile_rows);
    int64_t first_row = task % down * p->tile_rows, end_row = min_i64(first_row + p->tile_rows, p->rows);
    int64_t col = task / down * TILE_COLS, cols = min_i64(TILE_COLS, p->cols - col);
    term_pack(&p->term, scratch, col, cols);
    for (int64_t k = 0; k < p->depth; k += PASS_DEPTH) {
        int64_t depth = min_i64(PASS_DEPTH, p->depth - k);
        bool backward = p->call->params.quantized.backward;
        Matrix part = backward ? matrix_part(p->call->in[1], k, depth, col, cols)
                               : matrix_part(p->call->in[1], col, cols, k, depth);
        (backward ? kernels->pack_int8 : kernels->pack_int8_transposed)(weights, &part);
        for (int64_t row = first_row; row < end_row; row += GROUP_ROWS) {
            int64_t rows = min_i64(GROUP_ROWS, end_row - row);
            Int8Product product = {.rows = round_up(rows, INT8_ROWS),
                                   .cols = cols,
                                   .depth = depth,
                                   .x = codes_of_row(p, row) + k,
                                   .x_stride = p->x_stride,
                                   .blocks = blocks_of_row(p, row) + k / INT8_BLOCK,
                                   .blocks_stride = p->blocks_stride,
                                   .weights = weights,
                                   .c = scratch + p->sums + (row - first_row) * p->sums_stride,
                                   .c_stride = p->sums_stride,
                                   .add = k > 0};
            p->cpu->int8_tile->multiply(&product);
            Matrix sums = matrix_of_floats(product.c, rows, cols, p->sums_stride);
            if (k + depth == p->depth)
                finish(p, scratch, &sums, row, col);
        }
    }
}

void int8_product_run(const Cpu *cpu, const OpCall *call) {
    Plan p = plan_for(cpu, cpu->threads, call);
    const Matrix *codes = &call->in[1];
    float *row_scales = workspace_at(&p, p.row_scales);
    for (int64_t row = 0; row < codes->rows; row++)
        row_scales[row] = *quant_scales(codes, QUANT_ROTATED, quantized_inputs(call), row);
    Int8Side rows = {row_scales, QUANT_GROUP},
             cols = {call->in[3].data, rotation_width(quantized_inputs(call))};
    p.before = call->params.quantized.backward ? rows : cols;
    p.after = call->params.quantized.backward ? cols : rows;
    for (; p.first_row < call->in[0].rows; p.first_row += p.rows) {
        p.rows = min_i64(p.chunk_rows, call->in[0].rows - p.first_row);
        parallel_run(p.threads, divide_up(p.rows, INT8_ROWS), round_rows, &p);
        parallel_run(p.threads, tile_count(&p, p.rows), run_tile, &p);
    }
}
