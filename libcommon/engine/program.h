// A graph made ready to run: a list of ops and weight fetches, each with its stream, its offsets in the
// scratch region and the entry of the other stream that it waits for.
#pragma once

#include "engine/graph_data.h"
#include "kernels/device.h"

enum { NO_ENTRY = -1, NO_EVENT = -1, NOT_IN_SCRATCH = -1 };

typedef struct {
    Stream stream; // ops are on the compute stream, fetches on the copy stream
    int node;      // of an op
    int buffer;    // of a fetch, which fills offsets[0]
    bool recomputed;
    int waits_for;                    // an earlier entry, or NO_ENTRY
    int event;                        // recorded after it when another entry waits for it, or NO_EVENT
    int64_t offsets[OP_MAX_OPERANDS]; // of each operand's buffer; NOT_IN_SCRATCH for what is resident
    int64_t workspace_offset, workspace_bytes;
} Entry;

typedef struct {
    const Graph *graph;
    Entry *entries;
    int entry_count, event_count;
    int64_t *port_offsets; // for each buffer; set for inputs and outputs
    int64_t activation_bytes;
    int64_t scratch_bytes; // the activations, then the slots that streamed weights pass through
} Program;

// `streamed` has a flag for each weight of the store; NULL streams none.
Program program_build(const Graph *g, const DeviceInfo *device, int recomputed_blocks, const bool *streamed);
void program_release(Program *program);

// The scratch that streaming these weights adds to a graph's activations.
int64_t program_slot_bytes(const Graph *g, const DeviceInfo *device, const bool *streamed);

// Proves that every entry finds its operands, and that no memory is reused before its last reader, on
// either stream, is done. A failure is a bug in the planner.
bool program_check(const Program *program, Error *error);

typedef struct {
    double flops, recomputed_flops; // of products and attention
    int64_t streamed_bytes, elementwise_bytes, adapter_bytes, launches;
} ProgramCost;
ProgramCost program_cost(const Program *program);
