// What an op costs on a device, for the planner: its arithmetic, the rate at which that runs, and its memory
// traffic.
#pragma once

#include "kernels/ops.h"

// The classes of arithmetic that run at different rates.
typedef enum {
    RATE_16_BIT,
    RATE_FP32,
    RATE_INT8,
    RATE_FP8,
    RATE_THIN, // a product with a side as short as an adapter's rank
    RATE_ATTENTION,
    RATE_ATTENTION_BACKWARD,
    RATE_OWN_ATTENTION, // on a GPU, without cuDNN
    RATE_OWN_ATTENTION_BACKWARD,
    RATE_COUNT
} RateClass;

// Each byte that is read or written counts in one of the three figures, as if no cache held it.
typedef struct {
    RateClass rate;
    double flops;
    int64_t product_bytes;     // the operands of a large product or of attention, once each
    int64_t elementwise_bytes; // element-wise ops, and all passes that widen, round or finish for a product
    int64_t adapter_bytes;     // an adapter's own products, with their partial sums
    double padding_flops;      // on the zeros in a product's margins; they take time, but count as no work
} OpWork;

// The work of an op that moves each of its operands once.
OpWork op_plain_work(const OpCall *call);
