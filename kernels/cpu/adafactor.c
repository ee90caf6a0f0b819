// Adafactor, in three passes over strips of rows: the sums of squares, the update's RMS, and the step.
#include "kernels/cpu/backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/update_rules.h"

enum { MOST_STRIPS = 128, LEAST_STRIP_ROWS = 32, LEAST_STRIP_ELEMENTS = 16384, JOINED_COLS = 512 };

typedef struct {
    const Kernels *kernels;
    const OpCall *call;
    int64_t rows, cols, strips, strip_rows;
    int64_t width;         // of a row of the workspace, which has one for each strip, and then column_factors
    float *column_factors; // 1 / sqrt(the column's average)
    float scale;           // a row's factor is this / sqrt(its average)
    double *squares;       // of each strip's update
} Job;

static Job job_for(const OpCall *call) {
    Job job = {.call = call, .rows = call->out[0].rows, .cols = call->out[0].cols};
    job.strip_rows = max_i64(max_i64(LEAST_STRIP_ROWS, divide_up(LEAST_STRIP_ELEMENTS, job.cols)),
                             divide_up(job.rows, MOST_STRIPS));
    job.strips = divide_up(job.rows, job.strip_rows);
    job.width = scratch_stride(job.cols);
    return job;
}

int64_t adafactor_workspace_bytes(int threads, const OpCall *call) {
    (void)threads;
    Job job = job_for(call);
    return (job.strips + 1) * job.width * (int64_t)sizeof(float);
}

static int64_t strip_end(const Job *job, int64_t strip) {
    return min_i64(job->rows, (strip + 1) * job->strip_rows);
}

static void measure_strip(const void *context, int64_t strip, int worker) {
    (void)worker;
    const Job *job = context;
    float *column_sums = (float *)job->call->workspace + strip * job->width,
          *averages = job->call->out[1].data;
    memset(column_sums, 0, (size_t)job->width * sizeof(float));
    for (int64_t r = strip * job->strip_rows; r < strip_end(job, strip); r++) {
        float sum = job->kernels->add_squares(&job->call->in[3], r, column_sums);
        averages[r] = adafactor_average(job->call, averages[r], sum / (float)job->cols);
    }
}

static void join_columns(const void *context, int64_t task, int worker) {
    (void)worker;
    const Job *job = context;
    int64_t first = task * JOINED_COLS, count = min_i64(JOINED_COLS, job->cols - first);
    float *factors = job->column_factors + first, *averages = (float *)job->call->out[2].data + first;
    Matrix parts = matrix_of_floats((float *)job->call->workspace + first, job->strips, count, job->width);
    Matrix sums = matrix_of_floats(factors, 1, count, count);
    job->kernels->sum_rows(&sums, &parts, &(Matrix){0}, 0, 1, false);
    for (int64_t c = 0; c < count; c++) {
        averages[c] = adafactor_average(job->call, averages[c], factors[c] / (float)job->rows);
        factors[c] = 1 / sqrtf(averages[c]);
    }
}

static float row_factor(const Job *job, int64_t row) {
    return job->scale / sqrtf(((const float *)job->call->out[1].data)[row]);
}

static void sum_update_squares(const void *context, int64_t strip, int worker) {
    (void)worker;
    const Job *job = context;
    double sum = 0;
    for (int64_t r = strip * job->strip_rows; r < strip_end(job, strip); r++)
        sum += job->kernels->adafactor_squares(job->call, r, row_factor(job, r), job->column_factors);
    job->squares[strip] = sum;
}

static void update_strip(const void *context, int64_t strip, int worker) {
    (void)worker;
    const Job *job = context;
    for (int64_t r = strip * job->strip_rows; r < strip_end(job, strip); r++)
        job->kernels->adafactor_move(job->call, r, row_factor(job, r), job->column_factors);
}

void adafactor_run(const Cpu *cpu, const OpCall *call) {
    if (update_is_skipped(call))
        return;
    double squares[MOST_STRIPS], all_squares = 0, row_total = 0;
    Job job = job_for(call);
    job.kernels = cpu->kernels;
    job.squares = squares;
    job.column_factors = (float *)call->workspace + job.strips * job.width;
    memset(job.column_factors, 0, (size_t)job.width * sizeof(float));
    int threads = parallel_threads(cpu->threads, (double)(job.rows * job.cols));

    parallel_run(threads, job.strips, measure_strip, &job);
    parallel_run(threads, divide_up(job.cols, JOINED_COLS), join_columns, &job);
    for (int64_t r = 0; r < job.rows; r++)
        row_total += ((const float *)call->out[1].data)[r];
    job.scale = update_clip(call) * (float)sqrt(row_total / (double)job.rows);

    parallel_run(threads, job.strips, sum_update_squares, &job);
    for (int64_t strip = 0; strip < job.strips; strip++)
        all_squares += squares[strip];
    job.scale *= adafactor_step(call, all_squares);
    parallel_run(threads, job.strips, update_strip, &job);
}
