// cuDNN's fused attention. It compiles a kernel for each plan, which takes about a second, so plans are built
// in the background, one at a time.
#pragma once

#include "kernels/cuda/gpu.h"

typedef struct DnnPlanner DnnPlanner;
typedef struct DnnAttention DnnAttention;

// Never fails. Where cuDNN is missing, each plan reports that.
DnnPlanner *dnn_planner_open(Gpu *gpu);
void dnn_planner_close(DnnPlanner *planner); // with its plans; accepts NULL
// NULL, or why this cuDNN cannot take the call, as far as its version tells.
const char *dnn_planner_refusal(const DnnPlanner *planner, const OpCall *call);
// Starts on a plan for the call's shapes, strides and types.
DnnAttention *dnn_planner_add(DnnPlanner *planner, const OpCall *call);
// How many of its plans cuDNN has to compile, and in `*done` how many it has.
int dnn_planner_count(const DnnPlanner *planner, int *done);

// Waits for all the planner's plans. Returns NULL, or why this one failed.
const char *dnn_attention_wait(DnnAttention *plan);
// For a plan that did not fail. False if cuDNN refuses.
bool dnn_attention_run(DnnAttention *plan, const OpCall *call);
