// What the planner needs to know of a graph and that no choice of its own changes, worked out once.
#pragma once

#include "engine/plan/persistent.h"
#include "kernels/device.h"

// What one run does, on one rank.
typedef struct {
    double flops, recomputed_flops; // of products and attention
    int64_t elementwise_bytes;      // moved by all other ops
    int64_t adapter_bytes;          // by an adapter's own products
    int64_t product_bytes;          // by the other products
    int64_t launches;
    int64_t streamed_bytes;  // to and from the host
    int64_t file_bytes;      // the part of those that comes from the model's files
    int64_t exchanged_bytes; // given to collectives
} Cost;

void cost_add(Cost *sum, const Cost *part, int64_t times);

typedef struct {
    Cost cost;
    int64_t workspace_bytes;
} NodeSurvey;

typedef struct {
    const Graph *graph;
    const DeviceInfo *device;
    int *holdings; // for each buffer: its holding, or NO_HOLDING
    NodeSurvey *nodes;
} Survey;

Survey survey_create(const Graph *g, const DeviceInfo *device, const Holdings *holdings);
void survey_release(Survey *survey);
