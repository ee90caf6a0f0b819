// A rough model of time. It only ranks plans, and no figure from it is a measurement.
#pragma once

#include <stdbool.h>
#include <stdint.h>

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
