// Adds up, in a fixed order and within the same launch, the partial sums that a kernel's blocks have stored.
//
//     begin_partial_sums(counters);
//     ... store this block's part ...
//     join_partial_sums(counters, count, sums_of);
//
// The last block alone would take nearly as long as the kernel did. So a block that finishes after all have
// started waits for the rest, and takes a share. That cannot deadlock, since no block then needs its place.
#pragma once

#include "kernels/cuda/pack.cuh"

extern "C" {
#include "kernels/cuda/lora.h"
}

// out (+)= scale * the sum of the parts. Its rows are whole packs.
struct PartialSums {
    Matrix out;
    float *parts; // [count, out.rows, out.cols]
    int count;
    float scale;
    bool accumulate;
};

// The low half of `finished` counts blocks, and its high half those of them that wait.
enum { ONE_WAITING = 1 << 16 };

DEVICE float *part_row(const PartialSums &sums, int part, int row) {
    return sums.parts + (part * sums.out.rows + row) * sums.out.cols;
}

DEVICE void begin_partial_sums(JoinCounters *counters) {
    if (threadIdx.x == 0)
        atomicAdd(&counters->started, 1);
}

DEVICE void join_pack(const PartialSums &sums, int number) {
    enum { IN_FLIGHT = 8 };
    int row_packs = (int)sums.out.cols / PACK, row = number / row_packs, col = number % row_packs * PACK;
    Pack old = sums.accumulate ? load(sums.out, row, col) : Pack{}, total = {};
    for (int first = 0; first < sums.count; first += IN_FLIGHT) {
        float4 halves[IN_FLIGHT][2] = {};
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            const float4 *from = (const float4 *)(part_row(sums, first + i, row) + col);
            if (first + i < sums.count)
                halves[i][0] = from[0], halves[i][1] = from[1];
        }
#pragma unroll
        for (const auto &h : halves) {
            Pack part = {{h[0].x, h[0].y, h[0].z, h[0].w, h[1].x, h[1].y, h[1].z, h[1].w}};
            EACH(i) total.v[i] += part.v[i];
        }
    }
    EACH(i) total.v[i] = old.v[i] + sums.scale * total.v[i];
    store(sums.out, row, col, total);
}

// How many blocks join the sums, and this one's place among them. The count is 0 for a block that leaves.
struct Joiners {
    unsigned count, place;
};

// The last block to start always waits, since it sees its own increment.
DEVICE Joiners wait_if_all_started(JoinCounters *counters) {
    const volatile JoinCounters *seen = counters;
    bool waits = seen->started == gridDim.x;
    __threadfence();
    unsigned place = atomicAdd(&counters->finished, waits ? ONE_WAITING + 1 : 1) / ONE_WAITING;
    if (!waits)
        return {};
    unsigned finished;
    do
        finished = seen->finished;
    while (finished % ONE_WAITING != gridDim.x);
    __threadfence();
    return {finished / ONE_WAITING, place};
}

// Every thread of the grid calls it, last. sums_of(i) gives each of `count` PartialSums.
template <typename SumsOf> DEVICE void join_partial_sums(JoinCounters *counters, int count, SumsOf sums_of) {
    __shared__ Joiners joiners;
    __syncthreads(); // before other blocks read this one's part
    if (threadIdx.x == 0)
        joiners = wait_if_all_started(counters);
    __syncthreads();
    if (joiners.count == 0)
        return;
    unsigned passed = threadIdx.x == 0 ? atomicAdd(&counters->passed, 1) + 1 : 0;
    // Neighbouring warps' shares go to different blocks, since there may be fewer packs than threads.
    int number = (int)((threadIdx.x / WARP * joiners.count + joiners.place) * WARP + threadIdx.x % WARP);
    for (int i = 0; i < count; i++) {
        PartialSums sums = sums_of(i);
        int packs = (int)(sums.out.rows * sums.out.cols / PACK);
        for (; number < packs; number += (int)joiners.count * BLOCK)
            join_pack(sums, number);
        number -= packs;
    }
    if (passed == joiners.count) // no block still reads them
        *counters = {};
}
