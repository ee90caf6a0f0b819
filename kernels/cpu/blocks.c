// The ops of Kernels.blocks, whose blocks are independent.
#include "kernels/cpu/block_job.h"

static void run_block(const void *context, int64_t task, int worker) {
    (void)worker;
    const BlockJob *job = context;
    OpCall parts[2]; // the second finds the block in the cache
    for (int i = 0, count = op_unfused(job->call, parts); i < count; i++)
        job->cpu->kernels->blocks[parts[i].kind](&parts[i], block_of(job, task));
}

void blocks_run(const Cpu *cpu, const OpCall *call) {
    OpKind kind = call->kind;
    bool reduces = kind == OP_NORM || kind == OP_NORM_BACKWARD || kind == OP_QK_ROPE ||
                   kind == OP_QK_ROPE_BACKWARD || kind == OP_SQUARED_ERROR || kind == OP_DORA_NORM;
    BlockJob job = block_job(cpu, call, reduces ? &call->in[0] : &call->out[kind == OP_ADAMW8], reduces);
    block_job_run(&job, run_block);
}
