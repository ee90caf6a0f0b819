// A graph compiled for a plan: a list of ops, copies and collectives on two streams, each with its offsets in
// the scratch region and the instruction that it waits for. Every rank compiles the same list for a given
// graph, and skips the instructions that belong to another rank.
#pragma once

#include "engine/plan/op_costs.h"
#include "engine/plan/schedule.h"

enum { NO_INSTR = -1, NO_EVENT = -1, NOT_IN_SCRATCH = -1 };

typedef enum {
    INSTR_OP,
    INSTR_ZERO, // a gradient in the scratch region, on the ranks that do not keep it
    // The rest run on the copy stream.
    INSTR_FETCH, // from the model's files or the spill area
    INSTR_STORE, // to the spill area
    // The rest are collectives.
    INSTR_BROADCAST,  // from the tensor's owner
    INSTR_REDUCE,     // sums a sharded gradient to its owner; for an activation, it is an all-reduce
    INSTR_ALL_REDUCE, // of a chunk of the replicated gradient; runs only in a step's last pass
} InstructionKind;

typedef struct {
    InstructionKind kind;
    int waits_for; // an earlier instruction on the other stream, or NO_INSTR
    int event;     // recorded after it if another instruction waits for it, else NO_EVENT
    // In the scratch region, for each operand of an op, or NOT_IN_SCRATCH. The other kinds use only the
    // first.
    int64_t offsets[OP_MAX_OPERANDS];
    union {
        struct { // INSTR_OP
            int node;
            bool recomputed;
            int64_t workspace_offset;
        };
        struct {                    // the other kinds
            int buffer, persistent; // as in a LiveRange
            int64_t bytes, spill_offset;
        };
    };
} Instruction;

static inline Stream instruction_stream(const Instruction *instr) {
    return instr->kind <= INSTR_ZERO ? STREAM_COMPUTE : STREAM_COPY;
}

static inline bool is_collective(const Instruction *instr) {
    return instr->kind >= INSTR_BROADCAST;
}

typedef struct {
    const Graph *graph;
    const OpCosts *costs;
    Instruction *code;
    int count, event_count;
    bool uses_copy_stream;
    int64_t *io_offsets; // for each buffer that is an input or output: its offset in the scratch region
    int64_t scratch_bytes;
    int64_t spill_bytes;      // of offloaded activations
    int64_t all_reduce_bytes; // of the replicated gradient, once a step; `cost` leaves them out
    Cost cost;
} Program;

// `costs` outlives the program. Early prefetching hides more copies, and may fragment the scratch region.
Program program_build(const OpCosts *costs, const Schedule *schedule, const PersistentList *persistent,
                      bool prefetches_early);
void program_release(Program *program); // accepts a zeroed one

// Verifies that every instruction finds its operands, that no memory is reused before its last reader on
// either stream is done, and that every change to an offloaded tensor is stored. A failure is a bug in the
// planner.
bool program_check(const Program *program, const PersistentList *persistent, Error *error);
