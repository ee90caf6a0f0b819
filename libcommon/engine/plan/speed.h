// A rough model of time. It only ranks plans, and no figure from it is a measurement.
#pragma once

#include "engine/plan/op_costs.h"

// Rates are a second.
typedef struct {
    double flops, memory_bytes;
    double bus_bytes;  // between the device and the spill
    double link_bytes; // between ranks
    double file_bytes; // from the model's files
    double launch_seconds;
    double exposed;    // the share of the shorter of computing and copying that the longer does not hide
    double peak_flops; // the card's published 16-bit peak, or 0 if it is not known
} DeviceSpeed;

double speed_seconds(const DeviceSpeed *speed, const Cost *cost);

// Plans this close to the fastest count as equally fast.
#define SPEED_TOLERANCE 1.02

// A way to run a step.
typedef struct {
    double seconds; // infinite if it does not fit
    bool streams, recomputes_products;
    int64_t bytes;
} Candidate;

// Among those that are as fast as the fastest: one that streams nothing, then one that recomputes no product,
// then the smallest. If none fits, the smallest.
int speed_choose(const Candidate *candidates, int count);
