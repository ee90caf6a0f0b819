// The order in which a graph's nodes run, with parts of some blocks run again for their backward pass.
#pragma once

#include "engine/graph/graph.h"

// What a block keeps for its backward pass, besides its input.
typedef enum {
    KEEP_ALL,
    KEEP_PRODUCTS, // the outputs of products and attention
    KEEP_ATTENTION,
    KEEP_INPUT,
    KEEP_OFF_DEVICE, // and the input waits in the spill
    KEEP_LEVELS
} KeepLevel;

// One number stands for all the blocks' levels: each unit of pressure lowers one block by one level. Earlier
// blocks go first, because they hold their memory longest.
int schedule_pressure(const Graph *g, KeepLevel of_every_block);

typedef struct {
    int node;
    bool recomputed;
    unsigned fresh_outputs; // bit i: output i starts a new life of its buffer, which held nothing before
} ScheduledNode;

typedef struct {
    ScheduledNode *order;
    int count;
    bool *leaves_device; // for each buffer: between the forward and the backward pass
} Schedule;

Schedule schedule_create(const Graph *g, int pressure);
void schedule_release(Schedule *schedule);
