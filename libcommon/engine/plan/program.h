// A graph made ready to run: a list of ops, copies and collectives, each with its offsets in the scratch
// region and the entry of the other stream that it waits for. Every rank has the same list, and passes over
// the entries that are another's.
#pragma once

#include "engine/plan/op_costs.h"
#include "engine/plan/schedule.h"

enum { NO_ENTRY = -1, NO_EVENT = -1, NOT_IN_SCRATCH = -1 };

typedef enum {
    ENTRY_OP,
    ENTRY_CLEAR, // zeroes a gradient, on the ranks that do not keep it
    // The rest are on the copy stream.
    ENTRY_FETCH,
    ENTRY_STORE,
    ENTRY_BROADCAST,  // from the holding's owner
    ENTRY_SUM,        // to the holding's owner; of an activation, to every rank
    ENTRY_SUM_AT_END, // of a step, to every rank: a run of resident holdings
} EntryKind;

typedef struct {
    EntryKind kind;
    int waits_for; // an earlier entry, or NO_ENTRY
    int event;     // recorded after it when another entry waits for it, or NO_EVENT
    // Of each operand's buffer or holding, or NOT_IN_SCRATCH. What is not an op has only the first.
    int64_t offsets[OP_MAX_OPERANDS];
    union {
        struct {
            int node;
            bool recomputed;
            int64_t workspace_offset;
        };
        struct {
            int buffer, holding; // 0 or NO_HOLDING for the one that does not apply
            int64_t bytes, spill_offset;
        };
    };
} Entry;

static inline Stream entry_stream(const Entry *entry) {
    return entry->kind <= ENTRY_CLEAR ? STREAM_COMPUTE : STREAM_COPY;
}

typedef struct {
    const Survey *survey;
    Entry *entries;
    int entry_count, event_count;
    bool uses_copy_stream;
    int64_t *port_offsets; // for each buffer; set for inputs and outputs
    int64_t scratch_bytes;
    int64_t spill_bytes; // of activations
    Cost cost;
} Program;

// The survey outlives the program.
Program program_build(const Survey *survey, const Schedule *schedule, const Holdings *holdings);
void program_release(Program *program); // accepts a zeroed one

// Proves that every entry finds its operands, that no memory is reused before its last reader on either
// stream is done, and that what was changed is stored. A failure is a bug in the planner.
bool program_check(const Program *program, const Holdings *holdings, Error *error);
