// The order in which a graph's nodes run, with some blocks run a second time for their backward pass.
#pragma once

#include "engine/graph.h"

typedef enum { RECOMPUTE_AUTO, RECOMPUTE_ALL, RECOMPUTE_NONE } Recompute;

typedef struct {
    int node;
    bool recomputed;
    unsigned fresh_outputs; // bit i: output i starts a new life of its buffer, which held nothing before
} ScheduledNode;

// The first `recomputed_blocks` blocks keep only what other blocks read; they are the ones whose memory
// would be held longest. The caller frees the result.
ScheduledNode *schedule_graph(const Graph *g, int recomputed_blocks, int *count);
