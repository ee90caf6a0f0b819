// What the planner needs to know of a graph and that no choice of its own changes, worked out once.
#pragma once

#include "engine/plan/cost_model.h"
#include "engine/plan/persistent.h"
#include "kernels/device.h"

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
