// Splits a matrix among the threads, a block of elements to each task. For ops that are bound by memory.
#pragma once

#include "kernels/cpu/backend.h"
#include "kernels/cpu/parallel.h"

enum { BLOCK_ELEMENTS = 16384 };

typedef struct {
    const Cpu *cpu;
    const OpCall *call;
    int64_t rows, cols, block_rows, block_cols;
} BlockJob;

static inline BlockJob block_job(const Cpu *cpu, const OpCall *call, const Matrix *m, bool whole_rows) {
    int64_t cols = whole_rows ? m->cols : min_i64(m->cols, BLOCK_ELEMENTS);
    return (BlockJob){cpu, call, m->rows, m->cols, divide_up(BLOCK_ELEMENTS, cols), cols};
}

static inline int64_t block_count(const BlockJob *job) {
    return divide_up(job->rows, job->block_rows) * divide_up(job->cols, job->block_cols);
}

static inline Block block_of(const BlockJob *job, int64_t task) {
    int64_t across = divide_up(job->cols, job->block_cols);
    int64_t row = task / across * job->block_rows, col = task % across * job->block_cols;
    return (Block){row, min_i64(row + job->block_rows, job->rows), col,
                   min_i64(col + job->block_cols, job->cols)};
}

static inline void block_job_run(const BlockJob *job, Task task) {
    parallel_run(parallel_threads(job->cpu->threads, (double)(job->rows * job->cols)), block_count(job), task,
                 job);
}
