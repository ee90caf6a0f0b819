// A LoKr's ops. With I (x) W they are ordinary products. With W (x) I each row is a product too small to
// share among threads, so a task takes a run of rows.
#include "kernels/kronecker.h"

#include "kernels/cpu/backend.h"
#include "kernels/cpu/parallel.h"

// The tasks do not depend on the threads, since each has its own part of a gradient's sum.
enum { MOST_TASKS = 32, LEAST_TASK_ROWS = 16 };

typedef struct {
    const Cpu *cpu;
    GemmBatch batch;
    bool is_gradient;
    float *workspace;
    int64_t tasks, depth, a_stride, sums_stride;
    int64_t a, b, sums, floats; // a task's scratch
} RowJob;

static RowJob row_job(const Cpu *cpu, const OpCall *call) {
    RowJob job = {cpu, kronecker_batch(call), call->kind == OP_KRONECKER_GRADIENT,
                  .workspace = call->workspace};
    const GemmBatch *batch = &job.batch;
    job.tasks = min_i64(MOST_TASKS, divide_up(batch->count, LEAST_TASK_ROWS));
    job.depth = batch->params.transpose_a ? batch->a.rows : batch->a.cols;
    job.a_stride = scratch_stride(batch->a.cols);
    job.sums_stride = scratch_stride(batch->out.cols);
    job.a = scratch_take(&job.floats, batch->a.rows * job.a_stride);
    job.b = scratch_take(&job.floats, job.depth * round_up(batch->out.cols, LINE_FLOATS));
    job.sums = scratch_take(&job.floats, batch->out.rows * job.sums_stride);
    return job;
}

static Matrix sums_of(const RowJob *job, int64_t task) {
    return matrix_of_floats(job->workspace + task * job->floats + job->sums, job->batch.out.rows,
                            job->batch.out.cols, job->sums_stride);
}

static void multiply_rows(const void *context, int64_t task, int worker) {
    (void)worker;
    const RowJob *job = context;
    const GemmBatch *batch = &job->batch;
    const Kernels *kernels = job->cpu->kernels;
    const Multiplier *m = &kernels->floats;
    GemmParams p = batch->params;
    float *scratch = job->workspace + task * job->floats;
    Matrix sums = sums_of(job, task), a = batch->a, b = batch->b, out = batch->out;
    Product product = {sums.rows,
                       sums.cols,
                       job->depth,
                       scratch + job->a,
                       p.transpose_a ? 1 : job->a_stride,
                       p.transpose_a ? job->a_stride : 1,
                       scratch + job->b,
                       sums.data,
                       .c_stride = sums.stride};
    int64_t first = batch->count * task / job->tasks, end = batch->count * (task + 1) / job->tasks;
    for (int64_t row = first; row < end; row++) {
        Matrix left = matrix_part(a, 0, a.rows, row * batch->a_step, a.cols),
               right = matrix_part(b, 0, b.rows, row * batch->b_step, b.cols),
               to = matrix_part(out, 0, out.rows, row * batch->out_step, out.cols);
        if (row == first || batch->a_step)
            multiplier_stage(m, scratch + job->a, job->a_stride, &left);
        (p.transpose_b ? m->pack_transposed : m->pack)(scratch + job->b, &right, kernels->panel_cols);
        product.add = job->is_gradient && row > first;
        m->multiply(&product);
        if (!job->is_gradient)
            kernels->finish(&to, &sums, p.alpha, &(Matrix){0}, p.accumulate);
    }
}

int64_t kronecker_workspace_bytes(int threads, const OpCall *call) {
    if (call->params.kronecker.is_left) {
        RowJob job = row_job(NULL, call);
        return job.tasks * job.floats * (int64_t)sizeof(float);
    }
    GemmBatch batch = kronecker_batch(call);
    OpCall first = gemm_batch_call(&batch, 0);
    return product_workspace_bytes(threads, &first);
}

static void run_by_rows(const Cpu *cpu, const OpCall *call) {
    RowJob job = row_job(cpu, call);
    parallel_run(parallel_threads(cpu->threads, op_flops(call) / 8), job.tasks, multiply_rows, &job);
    for (int64_t task = 0; job.is_gradient && task < job.tasks; task++) {
        Matrix sums = sums_of(&job, task);
        cpu->kernels->finish(&job.batch.out, &sums, job.batch.params.alpha, &(Matrix){0}, true);
    }
}

void kronecker_run(const Cpu *cpu, const OpCall *call) {
    if (call->params.kronecker.is_left) {
        run_by_rows(cpu, call);
        return;
    }
    GemmBatch batch = kronecker_batch(call);
    for (int64_t i = 0; i < batch.count; i++) {
        OpCall product = gemm_batch_call(&batch, i);
        product.workspace = call->workspace;
        product.workspace_bytes = call->workspace_bytes;
        product_run(cpu, &product);
    }
}
