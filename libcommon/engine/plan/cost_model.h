// The cost model: counts of work and traffic, and the time that they take at a device's rates. The time ranks
// plans, and --plan prints it. It is no measurement.
#pragma once

#include "kernels/device.h"

// Where a copy's other end is.
typedef enum {
    COPY_PINNED, // host memory that the device reaches by itself
    COPY_CACHED, // a file in the page cache, which the host's threads read
    COPY_DISK,   // a file that is not
    COPY_LINK,   // another rank
    COPY_KINDS
} CopyKind;

// Copies hide only behind the ops of their own direction: a long backward pass is no help to the forward one.
typedef enum { DIRECTION_FORWARD, DIRECTION_BACKWARD, DIRECTIONS } Direction;

// All that takes time in one direction.
typedef struct {
    double flops[RATE_COUNT];
    double product_bytes, elementwise_bytes, thin_bytes;
    double launches;
    double copied_bytes[COPY_KINDS];
} Workload;

// The work of a program or a step, on one rank. Only the functions below keep the totals and the loads alike.
typedef struct {
    double flops, recomputed_flops; // of matrix products and attention
    int64_t elementwise_bytes, adapter_bytes;
    int64_t launches;
    int64_t streamed_bytes;  // copied to and from the host
    int64_t file_bytes;      // the part of those that is in files
    int64_t exchanged_bytes; // given to collectives
    Workload loads[DIRECTIONS];
} Cost;

void cost_add(Cost *sum, const Cost *part, int64_t times);
void cost_add_op(Cost *cost, Direction direction, const OpWork *work, int64_t launches, bool is_recomputed);
void cost_add_copy(Cost *cost, Direction direction, CopyKind kind, int64_t bytes);
double cost_class_flops(const Cost *cost, RateClass rate); // recomputed ones too

// Sustained rates, in FLOP/s and bytes per second.
typedef struct {
    double flops[RATE_COUNT];
    double memory_bandwidth; // of element-wise ops
    double thin_bandwidth;   // of thin products
    double copy_bandwidth[COPY_KINDS];
    double launch_seconds;
    double exposed_fraction;       // 0 if copies and ops overlap perfectly, 1 if their times add up
    double peak_flops[RATE_COUNT]; // as published for the card, or 0 if they are not known
} DeviceSpeed;

double cost_seconds(const Cost *cost, const DeviceSpeed *speed);
// The FLOP/s of this mix of arithmetic if each class ran at its peak; 0 if the peaks are not known.
double cost_peak_flops(const Cost *cost, const DeviceSpeed *speed);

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
