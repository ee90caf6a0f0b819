#include "kernels/cpu/fp8_rounding.h"

#include "kernels/cpu/parallel.h"

enum { TASK_ROWS = 16, PIECE_COLS = 128 };

typedef struct {
    const Kernels *kernels;
    const OpCall *call;
    const Matrix *rounded;
} Job;

// Adding and subtracting 2^20 times the value's own power of two leaves three bits of fraction. Below 2^-6,
// e4m3 is subnormal.
static float nearest_e4m3(float value) {
    float magnitude = fabsf(value), power = magnitude > 0x1p-6F ? magnitude : 0x1p-6F;
    uint32_t bits;
    memcpy(&bits, &power, sizeof bits);
    bits &= 0x7f800000;
    memcpy(&power, &bits, sizeof bits);
    return copysignf(magnitude + 0x1p20F * power - 0x1p20F * power, value);
}

// Loads a piece of a row of x, and the factors that it is rounded with. Returns its length.
static int64_t load_piece(const Job *job, int64_t row, int64_t col, float *values, float *factors) {
    const OpCall *call = job->call;
    QuantizedParams p = call->params.quantized;
    int64_t count = min_i64(PIECE_COLS, call->in[0].cols - col);
    Matrix from = matrix_part(call->in[0], row, 1, col, count),
           to = matrix_of_floats(values, 1, count, count);
    job->kernels->floats.convert(&to, &from);
    for (int64_t i = 0; i < count; i++)
        factors[i] = p.backward ? *quant_scales(&call->in[1], p.format, call->out[0].cols, col + i) : 1;
    return count;
}

static void round_row(const Job *job, int64_t row) {
    float values[PIECE_COLS], factors[PIECE_COLS], largest = 0;
    for (int64_t col = 0; col < job->rounded->cols; col += PIECE_COLS)
        for (int64_t i = 0, count = load_piece(job, row, col, values, factors); i < count; i++) {
            float magnitude = fabsf(values[i] * factors[i]);
            largest = magnitude > largest ? magnitude : largest;
        }
    float scale = fp8_row_scale(largest), inverse = 1 / scale;
    for (int64_t col = 0; col < job->rounded->cols; col += PIECE_COLS) {
        int64_t count = load_piece(job, row, col, values, factors);
        // A NaN is lost to `largest`, but stays in its place.
        for (int64_t i = 0; i < count; i++)
            values[i] = factors[i] == 0 ? values[i]
                                        : nearest_e4m3(values[i] * factors[i] * inverse) * scale / factors[i];
        Matrix to = matrix_part(*job->rounded, row, 1, col, count),
               from = matrix_of_floats(values, 1, count, count);
        job->kernels->floats.convert(&to, &from);
    }
}

static void round_rows(const void *context, int64_t task, int worker) {
    (void)worker;
    const Job *job = context;
    for (int64_t row = task * TASK_ROWS; row < min_i64((task + 1) * TASK_ROWS, job->rounded->rows); row++)
        round_row(job, row);
}

void round_to_fp8(const Cpu *cpu, const OpCall *call, const Matrix *rounded) {
    parallel_run(parallel_threads(cpu->threads, (double)(rounded->rows * rounded->cols)),
                 divide_up(rounded->rows, TASK_ROWS), round_rows, &(Job){cpu->kernels, call, rounded});
}
