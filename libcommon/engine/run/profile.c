#include "engine/run/profile.h"

#include "base/log.h"
#include "base/memory.h"

static void add(ProfileRow *row, const char *name, double seconds, double flops, int64_t bytes) {
    *row = (ProfileRow){name, row->calls + 1, row->bytes + bytes, row->seconds + seconds, row->flops + flops};
}

void profile_add(Profile *p, const Program *program, const Instruction *instr, double seconds) {
    if (instr->kind == INSTR_OP) {
        OpKind kind = program->graph->nodes[instr->node].op.kind;
        const Cost *cost = &program->costs->nodes[instr->node].cost;
        if (cost->adapter_bytes)
            add(&p->rows[PROFILE_ADAPTER_PRODUCTS], "adapter_gemm", seconds, cost->flops,
                cost->adapter_bytes);
        else
            add(&p->rows[kind], op_name(kind), seconds, cost->flops,
                cost->elementwise_bytes + cost->product_bytes);
    } else if (instr->kind == INSTR_ZERO) {
        add(&p->rows[OP_ZERO], op_name(OP_ZERO), seconds, 0, instr->bytes);
    } else if (instr->kind == INSTR_FETCH || instr->kind == INSTR_STORE) {
        add(&p->rows[PROFILE_STREAMING], "streaming", seconds, 0, instr->bytes);
    } else {
        add(&p->rows[PROFILE_COLLECTIVES], "collectives", seconds, 0, instr->bytes);
    }
}

static int slowest_first(const void *left, const void *right) {
    double a = ((const ProfileRow *)left)->seconds, b = ((const ProfileRow *)right)->seconds;
    return (a < b) - (a > b);
}

void profile_print(const Profile *p, int64_t steps) {
    Profile sorted = *p;
    qsort(sorted.rows, PROFILE_ROWS, sizeof(ProfileRow), slowest_first);
    double total = 0;
    for (int i = 0; i < PROFILE_ROWS; i++)
        total += sorted.rows[i].seconds;
    log_note("%-24s %10s %6s %8s %9s %9s", "a step, each op alone", "ms", "share", "calls", "TFLOP/s",
             "GB/s");
    for (const ProfileRow *row = sorted.rows; row < sorted.rows + PROFILE_ROWS && row->seconds > 0; row++)
        log_note("%-24s %10.2f %5.1f%% %8lld %9.3g %9.3g", row->name, 1e3 * row->seconds / (double)steps,
                 100 * row->seconds / total, (long long)divide_up(row->calls, steps),
                 row->flops / row->seconds / 1e12, (double)row->bytes / row->seconds / 1e9);
}
