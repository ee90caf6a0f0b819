// Matrix products, and convolution as a product whose left side is unfolded (im2col) a few pixels at a time.
//
// A task owns one tile of the output and sums over the whole depth, so threads share nothing, and the tile's
// size changes no bit. For each block of the depth, a strip of b is packed to stay in the L2 cache while the
// rows of a pass over it. Meanwhile the next rows and the next strip are prefetched.
#include "kernels/cpu/backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/term.h"

enum {
    STRIP_FLOATS = 1 << 16,
    STRIP_MULTIPLE = 64, // the widest panel
    CHUNK_ROWS = 48,     // whole register tiles and whole lines
    MAX_TILE_ROWS = 768,
    MAX_TILE_COLS = 1024,
    LIBRARY_FLOATS = 1 << 19, // scratch that oneDNN may ask for
};

typedef struct {
    const Cpu *cpu;
    const OpCall *call;
    const Multiplier *multiplier;
    GemmParams params;
    int64_t rows, cols, depth;
    int threads;
    int64_t tile_rows, tile_cols, tiles, block_depth, strip_cols;
    int64_t halved_tiles; // the last ones, which are two tasks each
    bool suits_library, keeps_a;
    int64_t a_stride, sums_stride;
    int64_t a, b, sums, floats; // a worker's scratch
    Term term;
} Plan;

// Large tiles pack each element fewer times; small ones keep every thread busy to the end.
static void choose_tiles(Plan *p) {
    int64_t max_rows = MAX_TILE_ROWS, max_cols = MAX_TILE_COLS;
    if (p->threads > 8) { // each has less of the shared cache
        max_rows /= 2;
        max_cols /= 2;
    }
    for (;;) {
        p->tile_rows = min_i64(p->rows, even_part(p->rows, max_rows, PRODUCT_ROWS));
        p->tile_cols = min_i64(p->cols, even_part(p->cols, max_cols, STRIP_MULTIPLE));
        p->tiles = divide_up(p->rows, p->tile_rows) * divide_up(p->cols, p->tile_cols);
        bool balanced = parallel_is_balanced(p->threads, p->tiles);
        if (balanced || (p->tile_rows <= CHUNK_ROWS && p->tile_cols <= STRIP_MULTIPLE))
            return;
        if (p->tile_cols > max_i64(p->tile_rows, STRIP_MULTIPLE) || p->tile_rows <= CHUNK_ROWS)
            max_cols = round_up(p->tile_cols, STRIP_MULTIPLE) - STRIP_MULTIPLE;
        else
            max_rows = round_up(p->tile_rows, PRODUCT_ROWS) - PRODUCT_ROWS;
    }
}

static Plan plan_for(const Cpu *cpu, int threads, const OpCall *call) {
    bool is_conv = call->kind == OP_CONV;
    Plan p = {.cpu = cpu, .call = call, .rows = call->out[0].rows, .cols = call->out[0].cols};
    p.params = is_conv ? (GemmParams){.transpose_b = true, .alpha = 1} : call->params.gemm;
    p.depth = p.params.transpose_b ? call->in[1].cols : call->in[1].rows;
    double padded_rows = (double)p.rows + 8, padded_cols = (double)p.cols + 8; // for the packing
    p.threads = parallel_threads(threads, padded_rows * padded_cols * (double)(p.depth + 8) / 16);
    choose_tiles(&p);
    // Cores differ in speed, and the others wait for the slowest one's last task.
    if (p.threads > 1 && p.tile_rows >= 4 * (int64_t)CHUNK_ROWS)
        p.halved_tiles = min_i64(p.tiles, p.threads);
    // A strip is long in the direction in which b is stored, so that it touches few pages.
    p.block_depth = min_i64(p.depth, even_part(p.depth, p.params.transpose_b ? 512 : 256, LINE_FLOATS));
    p.strip_cols = min_i64(p.tile_cols, STRIP_FLOATS / p.block_depth / STRIP_MULTIPLE * STRIP_MULTIPLE);
    // The bf16 instructions take the depth in pairs.
    p.suits_library = p.rows >= 64 && p.cols >= 64 && p.depth >= 128 && p.depth % 2 == 0 &&
                      p.rows * p.cols >= (1 << 22) / p.depth;
    p.a_stride = scratch_stride(p.block_depth);
    p.sums_stride = scratch_stride(p.tile_cols);
    // What is used once needs room for one chunk only, and then stays in the cache.
    int64_t all_rows = round_up(p.tile_rows, LINE_FLOATS), chunk_rows = min_i64(all_rows, CHUNK_ROWS);
    p.keeps_a = p.params.transpose_a || p.strip_cols < p.tile_cols;
    bool keeps_sums = p.block_depth < p.depth || p.suits_library;
    p.term = term_for(cpu, call, p.tile_cols, &p.floats);
    p.sums = scratch_take(&p.floats, (keeps_sums ? all_rows : chunk_rows) * p.sums_stride);
    p.a = scratch_take(&p.floats, (p.keeps_a ? all_rows : chunk_rows) * p.a_stride);
    p.b = scratch_take(&p.floats, p.block_depth * round_up(p.strip_cols, LINE_FLOATS));
    if (p.suits_library)
        p.floats = max_i64(p.floats, p.a + LIBRARY_FLOATS);
    return p;
}

int64_t product_workspace_bytes(int threads, const OpCall *call) {
    Plan p = plan_for(NULL, threads, call);
    return min_i64(p.threads, p.tiles + p.halved_tiles) * p.floats * (int64_t)sizeof(float);
}

// Rows from `first_pixel` and columns from `first_k` of the matrix that has each pixel's 3 x 3 inputs as a
// row.
static void unfold(const Plan *p, const Matrix *to, int64_t first_pixel, int64_t first_k) {
    const Matrix *x = &p->call->in[0];
    ImageParams image = p->call->params.image;
    int64_t element = dtype_bytes(to->type);
    // One copy serves a tap and a run of pixels in one row of the image.
    for (int64_t done = 0, pixels; done < to->rows; done += pixels) {
        int64_t out_row = (first_pixel + done) / image.out_width;
        int64_t out_col = (first_pixel + done) % image.out_width;
        pixels = min_i64(to->rows - done, image.out_width - out_col);
        for (int64_t k = 0, channels; k < to->cols; k += channels) {
            int64_t tap = (first_k + k) / x->cols, channel = (first_k + k) % x->cols;
            int64_t row = out_row * image.stride - image.pad + tap / 3;
            int64_t col = out_col * image.stride - image.pad + tap % 3;
            channels = min_i64(to->cols - k, x->cols - channel);
            int64_t first = col < 0 ? divide_up(-col, image.stride) : 0;
            int64_t end = min_i64(pixels, divide_up(image.width - col, image.stride));
            if (row < 0 || row >= image.height)
                end = 0;
            for (int64_t i = 0; i < pixels; i++)
                if (i < first || i >= end)
                    memset((char *)to->data + ((done + i) * to->stride + k) * element, 0,
                           (size_t)(channels * element));
            if (first >= end)
                continue;
            int64_t pixel = row * image.width + col + first * image.stride;
            Matrix from = matrix_part(*x, pixel, end - first, channel, channels);
            Matrix inside = matrix_part(*to, done + first, end - first, k, channels);
            from.stride *= image.stride;
            p->cpu->kernels->floats.convert(&inside, &from);
        }
    }
}

static void finish(const Plan *p, float *scratch, const Matrix *sums, int64_t row, int64_t col) {
    const Matrix *bias = &p->call->in[2];
    Matrix out = matrix_part(p->call->out[0], row, sums->rows, col, sums->cols);
    Matrix offset = bias->rows ? matrix_part(*bias, 0, 1, col, sums->cols) : *bias;
    term_add(&p->term, scratch, sums, row, col);
    p->cpu->kernels->finish(&out, sums, p->params.alpha, &offset, p->params.accumulate);
}

// A part of b that is packed at once. After a tile's last, `depth` is 0.
typedef struct {
    int64_t k, depth, col, cols;
} Strip;

static Strip strip_at(const Plan *p, Block tile, int64_t k, int64_t col) {
    return (Strip){k, min_i64(p->block_depth, p->depth - k), col, min_i64(p->strip_cols, tile.end_col - col)};
}

static Strip next_strip(const Plan *p, Block tile, Strip s) {
    return s.col + s.cols < tile.end_col ? strip_at(p, tile, s.k, s.col + s.cols)
                                         : strip_at(p, tile, s.k + s.depth, tile.first_col);
}

static Matrix strip_of_b(const Plan *p, Strip s) {
    return stored_part(&p->call->in[1], p->params.transpose_b, s.k, s.depth, s.col, s.cols);
}

static Matrix block_of_a(const Plan *p, Strip s, int64_t row, int64_t rows) {
    return stored_part(&p->call->in[0], p->params.transpose_a, row, rows, s.k, s.depth);
}

// Where the scratch has the rows of a that start `within` rows into the tile.
static float *staged_a(const Plan *p, float *scratch, Strip s, int64_t within) {
    int64_t step = p->params.transpose_a ? multiplier_words(p->multiplier, s.depth) : p->a_stride;
    return scratch + p->a + (p->keeps_a ? within * step : 0);
}

// What the chunk of rows at `row` prefetches: its output, its share of the next strip, and the next rows of
// a.
static Prefetch look_ahead(const Plan *p, float *scratch, Block tile, Strip s, int64_t row) {
    int64_t tile_rows = tile.end_row - tile.first_row, rows = min_i64(CHUNK_ROWS, tile.end_row - row);
    int64_t chunk = (row - tile.first_row) / CHUNK_ROWS, chunks = divide_up(tile_rows, CHUNK_ROWS);
    Strip next = next_strip(p, tile, s);
    Matrix out = {0}, b = {0}, a = {0};
    if (s.k + s.depth == p->depth)
        out = matrix_part(p->call->out[0], row, rows, s.col, s.cols);
    if (next.depth)
        b = prefetch_share(strip_of_b(p, next), chunk, chunks);
    if (p->params.transpose_a) {
        if (next.depth && next.col == tile.first_col)
            a = prefetch_share(block_of_a(p, next, tile.first_row, tile_rows), chunk, chunks);
    } else if (chunk + 1 < chunks || next.depth) {
        Strip then = chunk + 1 < chunks ? s : next;
        int64_t within = (chunk + 1) % chunks * CHUNK_ROWS, count = min_i64(CHUNK_ROWS, tile_rows - within);
        if (then.col != tile.first_col)
            a = multiplier_rows(p->multiplier, staged_a(p, scratch, then, within), count, then.depth,
                                p->a_stride);
        else if (p->call->kind != OP_CONV)
            a = block_of_a(p, then, tile.first_row + within, count);
    }
    return (Prefetch){{out, b, a}};
}

// One strip of b, already packed, against all of the tile's rows.
static void multiply_strip(const Plan *p, float *scratch, Block tile, Strip s) {
    const Multiplier *m = p->multiplier;
    bool transposed = p->params.transpose_a;
    for (int64_t row = tile.first_row; row < tile.end_row; row += CHUNK_ROWS) {
        int64_t rows = min_i64(CHUNK_ROWS, tile.end_row - row), within = row - tile.first_row;
        float *a = staged_a(p, scratch, s, within);
        if (!transposed && s.col == tile.first_col) {
            Matrix staged = multiplier_rows(m, a, rows, s.depth, p->a_stride);
            if (p->call->kind == OP_CONV) {
                unfold(p, &staged, row, s.k);
            } else {
                Matrix from = block_of_a(p, s, row, rows);
                m->convert(&staged, &from);
            }
        }
        Prefetch prefetch = look_ahead(p, scratch, tile, s, row);
        Product product = {
            .rows = rows,
            .cols = s.cols,
            .depth = multiplier_words(m, s.depth),
            .a = a,
            .a_row_step = transposed ? 1 : p->a_stride,
            .a_depth_step = transposed ? round_up(rows, LINE_FLOATS) : 1,
            .b = scratch + p->b,
            .c = scratch + p->sums +
                 (s.depth < p->depth ? within * p->sums_stride + s.col - tile.first_col : 0),
            .c_stride = p->sums_stride,
            .add = s.k > 0,
            .prefetch = &prefetch,
        };
        m->multiply(&product);
        if (s.k + s.depth == p->depth) {
            Matrix sums = matrix_of_floats(product.c, rows, product.cols, product.c_stride);
            finish(p, scratch, &sums, row, s.col);
        }
    }
}

static void multiply_tile(const Plan *p, float *scratch, Block tile) {
    const Multiplier *m = p->multiplier;
    for (Strip s = strip_at(p, tile, 0, tile.first_col); s.depth; s = next_strip(p, tile, s)) {
        if (p->params.transpose_a && s.col == tile.first_col) {
            Matrix a = block_of_a(p, s, tile.first_row, tile.end_row - tile.first_row);
            m->pack(scratch + p->a, &a, CHUNK_ROWS);
        }
        Matrix b = strip_of_b(p, s);
        (p->params.transpose_b ? m->pack_transposed : m->pack)(scratch + p->b, &b,
                                                               p->cpu->kernels->panel_cols);
        if (s.k + s.depth == p->depth)
            term_pack(&p->term, scratch, s.col, s.cols);
        multiply_strip(p, scratch, tile, s);
    }
}

// Returns the first row that it left to multiply_tile. oneDNN gives plain fp32 sums, so that the rest of the
// op, and its single rounding, are the same code either way.
static int64_t multiply_tile_with_library(const Plan *p, float *scratch, Block tile) {
    const Matrix *x = &p->call->in[0];
    int64_t cols = tile.end_col - tile.first_col, step = p->tile_rows, unfolded_floats = 0;
    if (p->call->kind == OP_CONV) {
        unfolded_floats = LIBRARY_FLOATS / 2;
        step = unfolded_floats * (int64_t)sizeof(float) / (p->depth * dtype_bytes(x->type)) / 32 * 32;
    }
    LibraryProduct product = {
        .b = stored_part(&p->call->in[1], p->params.transpose_b, 0, p->depth, tile.first_col, cols),
        .transpose_a = p->params.transpose_a,
        .transpose_b = p->params.transpose_b,
        .scratch = scratch + p->a + unfolded_floats,
        .scratch_bytes = (p->floats - p->a - unfolded_floats) * (int64_t)sizeof(float),
    };
    term_pack(&p->term, scratch, tile.first_col, cols);
    int64_t row = tile.first_row;
    for (int64_t rows; step > 0 && row < tile.end_row; row += rows) {
        rows = min_i64(step, tile.end_row - row);
        if (p->call->kind == OP_CONV) {
            product.a = (Matrix){scratch + p->a, x->type, rows, p->depth, p->depth};
            unfold(p, &product.a, row, 0);
        } else {
            product.a = stored_part(x, p->params.transpose_a, row, rows, 0, p->depth);
        }
        product.c = matrix_of_floats(scratch + p->sums, rows, cols, cols);
        if (!onednn_multiply(p->cpu->onednn, &product))
            break;
        finish(p, scratch, &product.c, row, tile.first_col);
    }
    return row;
}

static Block tile_of(const Plan *p, int64_t task) {
    int64_t whole = p->tiles - p->halved_tiles, number = task < whole ? task : whole + (task - whole) / 2;
    // Tiles that run at the same time read the same weights.
    int64_t down = divide_up(p->rows, p->tile_rows);
    int64_t row = number % down * p->tile_rows, col = number / down * p->tile_cols;
    Block tile = {row, min_i64(row + p->tile_rows, p->rows), col, min_i64(col + p->tile_cols, p->cols)};
    if (task >= whole) {
        int64_t middle = min_i64(row + round_up((tile.end_row - row) / 2, PRODUCT_ROWS), tile.end_row);
        *((task - whole) % 2 ? &tile.first_row : &tile.end_row) = middle;
    }
    return tile;
}

static void run_tile(const void *context, int64_t task, int worker) {
    const Plan *p = context;
    float *scratch = (float *)p->call->workspace + worker * p->floats;
    Block tile = tile_of(p, task);
    if (p->suits_library && onednn_takes(p->cpu->onednn, p->call->in[0].type))
        tile.first_row = multiply_tile_with_library(p, scratch, tile);
    if (tile.first_row < tile.end_row)
        multiply_tile(p, scratch, tile);
}

void product_run(const Cpu *cpu, const OpCall *call) {
    Plan p = plan_for(cpu, cpu->threads, call);
    p.multiplier =
        cpu_multiplier(cpu, call->in[0].type, !p.params.transpose_b || multiplier_takes_rows(&call->in[1]));
    // The same scratch holds twice the depth.
    if (p.multiplier->type == DTYPE_BF16 && p.block_depth < p.depth)
        p.block_depth = min_i64(p.depth, even_part(p.depth, 2 * p.block_depth, 2 * (int64_t)LINE_FLOATS));
    parallel_run(p.threads, p.tiles + p.halved_tiles, run_tile, &p);
}
