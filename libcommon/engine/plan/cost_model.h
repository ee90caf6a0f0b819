// The cost model: counts of work and traffic, and a rough estimate of the time that they take. The counts are
// also reported to the user. The time only ranks plans, and is no measurement.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// The work of an op, a program or a step, on one rank.
typedef struct {
    double flops, recomputed_flops; // of matrix products and attention
    int64_t elementwise_bytes;      // memory traffic of all other ops
    int64_t adapter_bytes;          // memory traffic of an adapter's own products
    int64_t product_bytes;          // memory traffic of the other products
    int64_t launches;
    int64_t streamed_bytes;  // copied to and from the host
    int64_t file_bytes;      // the part of those that is read from the model's files
    int64_t exchanged_bytes; // given to collectives
} Cost;

void cost_add(Cost *sum, const Cost *part, int64_t times);

// In FLOP/s and bytes per second.
typedef struct {
    double flops, memory_bandwidth;
    double bus_bandwidth;  // between the device and the spill area
    double link_bandwidth; // between ranks
    double file_bandwidth; // from the model's files
    double launch_seconds;
    double exposed_fraction; // 0 if copies and ops overlap perfectly, 1 if their times add up
    double peak_flops;       // the card's published 16-bit peak, or 0 if it is not known
} DeviceSpeed;

double cost_seconds(const Cost *cost, const DeviceSpeed *speed);

// The summary by which plans are compared.
typedef struct {
    double seconds;  // infinite if it does not fit
    bool streams;    // it copies tensors to or from the host in each step
    bool recomputes; // it recomputes a matrix product or attention
    int64_t bytes;   // of the arena
} Candidate;

// Returns the index of the best. Among those within 2% of the fastest, it prefers one that streams nothing,
// then one that recomputes no FLOPs, then the smallest. If none fits, it takes the smallest.
int best_candidate(const Candidate *candidates, int count);
