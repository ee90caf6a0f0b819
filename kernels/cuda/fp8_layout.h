// How a product in fp8 divides its workspace, and what it costs. Like workspace.h, this needs no toolkit.
#pragma once

#include "kernels/device.h"

// A row of x is rounded in the registers of one block, with so many packs of 8 to a thread.
enum { FP8_MOST_THREADS = 1024, FP8_THREAD_PACKS = 6 };

// Whether the call asks for fp8, and the card, shapes and alignment allow it. Otherwise the weights are
// widened.
bool fp8_suits(const DeviceInfo *info, const OpCall *call);

typedef struct {
    // Offsets.
    int64_t x_codes;                  // [m, depth]
    int64_t x_scales, weight_scales;  // fp32 [m], and [out's columns]
    int64_t transposed, depth_scales; // for the backward product: [out's columns, depth], and fp32 [depth]
    int64_t bytes;                    // enough to widen the weights instead, if cuBLASLt declines
} Fp8Layout;

Fp8Layout fp8_layout(const OpCall *call);
// With an fp32 output, cuBLASLt takes only a bf16 bias. So there the product accumulates onto the bias.
bool fp8_spreads_bias(const OpCall *call);
int64_t fp8_launches(const OpCall *call);
OpWork fp8_work(const OpCall *call);
