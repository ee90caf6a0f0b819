// Data order: one endless stream of shuffled epochs, a pure function of the seed, the samples and the step's
// size. Steps are filled from one bucket where possible; each epoch's leftovers share steps, so no sample is
// dropped or repeated to fill one.
#pragma once

#include <stdint.h>

typedef struct {
    int bucket;
    int repeats; // times in an epoch; 0 leaves it out
} OrderItem;

typedef struct {
    const OrderItem *items; // outlives the order
    int64_t item_count;
    int bucket_count;
    int64_t step_samples;
    uint64_t seed;
} OrderSpec;

// One thread's view of the stream. It holds the epoch that it was last asked about.
typedef struct {
    OrderSpec spec;
    int64_t epoch_length, epoch;
    int64_t *sequence;
} Order;

int64_t order_epoch_length(const OrderSpec *spec);
int64_t order_host_bytes(const OrderSpec *spec); // of one Order, at its peak

Order order_create(OrderSpec spec);
void order_release(Order *order); // accepts a zeroed one

// The item at this position of the stream, counted from 0.
int64_t order_at(Order *order, int64_t position);
