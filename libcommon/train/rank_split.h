// Which of a step's samples a rank takes, and in which passes.
//
// Each rank has an equal run of the step's positions, and cuts it into passes by itself. But where passes
// exchange shards, all ranks must run the same graphs, in lockstep. Each run of one bucket is then dealt out
// among them, and a rank that gets too few fills its pass with samples of no weight.
#pragma once

#include "train/dataset.h"

// The largest size of at most `available` samples. A size is the dataset's micro-batch or a power of two
// below it, so that few shapes have to be planned.
int64_t micro_batch_size(const Dataset *dataset, int64_t available);

typedef struct {
    int64_t first_position; // of a step, from which the steps are counted
    int rank;
    bool in_lockstep;
} Share;

// Of one step, on one rank, without any filling.
int64_t share_samples(const Dataset *dataset);

typedef struct {
    int64_t step;  // counted from the share's first position
    int64_t dealt; // of the samples that this rank's passes of the step come from
} ShareCursor;

typedef struct {
    int64_t size;
    int64_t position, count; // the samples that count: none or more, from this position on
    int64_t filler;          // the position that the rest of the pass repeats
    bool ends_step;
} PassShare;

// The pass at the cursor, which moves on. `order` is the calling thread's own.
PassShare share_next_pass(const Share *share, const Dataset *dataset, Order *order, ShareCursor *cursor);

// Outside lockstep, these number a rank's own samples consecutively. Alone, a number is its position.
int64_t share_number(const Share *share, const Dataset *dataset, int64_t position);
int64_t share_position(const Share *share, const Dataset *dataset, int64_t number);
