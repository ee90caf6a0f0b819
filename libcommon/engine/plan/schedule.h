// Activation checkpointing: the order in which a graph's ops run, with parts of some blocks recomputed just
// before their backward pass.
#pragma once

#include "engine/graph/graph.h"

// What a block keeps for its backward pass. It recomputes the rest.
typedef enum {
    KEEP_ALL,
    KEEP_PRODUCTS,  // its input, and the outputs of matrix products and attention
    KEEP_ATTENTION, // its input, and the outputs of attention and of a LoRA's down projections
    KEEP_INPUT,     // its input only
    OFFLOAD_INPUT,  // its input only, offloaded to the spill area
    KEEP_POLICIES
} KeepPolicy;

// One number, the recompute level, sets the policy of every block: each increment moves one block to the next
// policy. Earlier blocks go first, because they hold their activations longest. This returns the level at
// which all blocks have the given policy, or 0 for a graph with no backward pass.
int level_for_policy(const Graph *g, KeepPolicy policy);

typedef struct {
    int node;
    bool recomputed;
    unsigned defines; // bit i: output i is the first write to its buffer, and so begins a live range
} ScheduledNode;

typedef struct {
    ScheduledNode *order;
    int count;
    bool *is_offloaded; // for each buffer: it is off the device between the forward and the backward pass
} Schedule;

Schedule schedule_create(const Graph *g, int level);
void schedule_release(Schedule *schedule);
