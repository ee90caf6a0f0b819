#include "engine/run/profile.h"

#include "base/log.h"
#include "base/memory.h"

static int row_of(const Program *program, const Instruction *instr, const OpWork *work) {
    if (instr->kind == INSTR_OP)
        return work->adapter_bytes > work->product_bytes ? PROFILE_ADAPTER_PRODUCTS
                                                         : (int)program->graph->nodes[instr->node].op.kind;
    return instr->kind == INSTR_ZERO ? OP_ZERO
           : is_collective(instr)    ? PROFILE_COLLECTIVES
                                     : PROFILE_STREAMING;
}

void profile_add(Profile *p, const Program *program, const Instruction *instr, double seconds) {
    static const char *const other_names[] = {"adapter_gemm", "streaming", "collectives"};
    OpWork work = instr->kind == INSTR_OP ? program->costs->nodes[instr->node].work
                                          : (OpWork){.elementwise_bytes = instr->bytes};
    int index = row_of(program, instr, &work);
    ProfileRow *row = &p->rows[index];
    row->name = index < OP_COUNT ? op_name(index) : other_names[index - OP_COUNT];
    row->calls++;
    row->bytes += work.elementwise_bytes + work.product_bytes + work.adapter_bytes;
    row->seconds += seconds;
    row->flops += work.flops;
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
