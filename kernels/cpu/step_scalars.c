// The scalars that an update depends on: the gradient's norm, Prodigy's estimate and the loss scale.
#include "kernels/cpu/block_job.h"
#include "kernels/update_rules.h"

#include <math.h>

int64_t gradient_norm_workspace_bytes(int threads, const OpCall *call) {
    (void)threads;
    return divide_up(call->in[0].cols, BLOCK_ELEMENTS) * (int64_t)sizeof(double);
}

static void sum_squares(const void *context, int64_t task, int worker) {
    (void)worker;
    enum { FP32_RUN = 1024 }; // longer sums would lose digits
    const BlockJob *job = context;
    Block b = block_of(job, task);
    double sum = 0;
    for (int64_t col = b.first_col; col < b.end_col; col += FP32_RUN) {
        Matrix run = matrix_part(job->call->in[0], 0, 1, col, min_i64(FP32_RUN, b.end_col - col));
        sum += job->cpu->kernels->dot(&run, &run);
    }
    ((double *)job->call->workspace)[task] = sum;
}

void gradient_norm_run(const Cpu *cpu, const OpCall *call) {
    BlockJob job = {cpu, call, 1, call->in[0].cols, 1, BLOCK_ELEMENTS};
    block_job_run(&job, sum_squares);
    double sum = 0;
    for (int64_t i = 0; i < block_count(&job); i++)
        sum += ((const double *)call->workspace)[i];
    *(float *)call->out[0].data = (float)sqrt(sum);
}

int64_t prodigy_estimate_workspace_bytes(int threads, const OpCall *call) {
    (void)threads;
    return 2 * divide_up(call->out[0].cols, BLOCK_ELEMENTS) * (int64_t)sizeof(double);
}

static void estimate_block(const void *context, int64_t task, int worker) {
    (void)worker;
    const BlockJob *job = context;
    job->cpu->kernels->prodigy_sums(job->call, block_of(job, task),
                                    (double *)job->call->workspace + 2 * task);
}

void prodigy_estimate_run(const Cpu *cpu, const OpCall *call) {
    BlockJob job = block_job(cpu, call, &call->out[0], false);
    block_job_run(&job, estimate_block);
    double sums[2] = {0};
    for (int64_t i = 0; i < 2 * block_count(&job); i++)
        sums[i % 2] += ((const double *)call->workspace)[i];
    prodigy_update_scalars(call, sums[0], sums[1]);
}

void loss_scale_run(const Cpu *cpu, const OpCall *call) {
    (void)cpu;
    loss_scale_update(call);
}
