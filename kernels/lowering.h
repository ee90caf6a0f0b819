// The plain way to run the LoRA ops, and a product with a low-rank term: as a sequence of simpler ops. A back
// end takes it for whatever its own kernels do not.
//
//     Lowered lowered = lower_op(call);
//     for (int i = 0; i < lowered.count; i++)
//         run(&lowered.steps[i]);
#pragma once

#include "kernels/ops.h"

enum { MOST_LOWERED_STEPS = 5 * LORA_MAX_SEGMENTS };

typedef struct {
    OpCall steps[MOST_LOWERED_STEPS]; // none of them can be lowered further
    int count;
    int base;                // the step that is a product without its term, or -1
    int64_t temporary_bytes; // at the start of the call's workspace; each step has the rest as its own
} Lowered;

static inline bool op_can_lower(const OpCall *call) {
    return op_is_lora(call->kind) || op_has_term(call);
}

// It also takes a call without addresses or workspace, as the planner has.
Lowered lower_op(const OpCall *call);
