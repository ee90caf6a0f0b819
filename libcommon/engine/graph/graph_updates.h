// For optimizers: ops that one rank runs for all, and ops that follow a gradient as soon as it is whole.
#pragma once

#include "engine/graph/graph.h"

enum { EVERY_RANK = -1 };

// The ops that follow are this rank's alone, until the next call. What they write of a state is kept by that
// rank alone, but for the working copy, which it sends to the others. A tensor that they write parts of is
// summed over the ranks before an op of EVERY_RANK reads it.
void graph_set_owner(Graph *g, int rank);

// Calls `add_ops` once for each parameter of a graph that has its backward pass. What it adds goes just after
// the last op that needs the parameter.
typedef void (*ParameterHook)(void *context, int parameter);
void graph_after_gradients(Graph *g, ParameterHook add_ops, void *context);
