#include "tests/sim/scenarios/scenario.h"

#include <cuda_runtime.h>
#include <simulated_ptx.h>

enum { THREADS = 128, WARPS = THREADS / 32 };
static const unsigned all_lanes = 0xffffffff;

template <typename... Parameters, typename... Arguments>
static void launch(dim3 blocks, unsigned threads, void (*kernel)(Parameters...), Arguments... arguments) {
    cudaLaunchConfig_t config = {};
    config.gridDim = blocks;
    config.blockDim = dim3(threads);
    must(cudaLaunchKernelEx(&config, kernel, arguments...));
}

static int *fresh_ints(int count) {
    return (int *)on_device(nullptr, count * sizeof(int));
}

enum { WITH_BARRIER, WITHOUT_BARRIER };

// Thread `reader` of each block adds up the indices of the block's threads.
static __global__ void sum_kernel(int *sums, unsigned reader, int variant) {
    __shared__ int parts[WARPS];
    int sum = (int)(blockIdx.x * blockDim.x + threadIdx.x);
    for (int distance = 16; distance > 0; distance /= 2)
        sum += __shfl_xor_sync(all_lanes, sum, distance);
    if (threadIdx.x % 32 == 0)
        parts[threadIdx.x / 32] = sum;
    if (variant == WITH_BARRIER)
        __syncthreads();
    if (threadIdx.x == reader)
        sums[blockIdx.x] = parts[0] + parts[1] + parts[2] + parts[3];
}

template <unsigned reader> static Outcome sum(int variant) {
    const int expected[] = {127 * 64, 127 * 64 + 128 * 128};
    int *sums = fresh_ints(2);
    launch(2, THREADS, sum_kernel, sums, reader, variant);
    return device_holds(sums, expected, sizeof expected);
}

static __global__ void shuffle_kernel(int *out) {
    int lane = (int)threadIdx.x;
    out[lane] = __shfl_down_sync(all_lanes, lane, 3);
    out[32 + lane] = __shfl_sync(all_lanes, lane, 9, 8);
    out[64 + lane] = (int)(__shfl_xor_sync(all_lanes, lane * 1e12, 8, 8) / 1e12);
}

static Outcome shuffles(int) {
    int expected[96];
    for (int lane = 0; lane < 32; lane++) {
        expected[lane] = lane < 29 ? lane + 3 : lane;
        expected[32 + lane] = lane / 8 * 8 + 1;
        expected[64 + lane] = lane & 8 ? lane - 8 : lane;
    }
    int *out = fresh_ints(96);
    launch(1, 32, shuffle_kernel, out);
    return device_holds(out, expected, sizeof expected);
}

static __global__ void stale_kernel(int *out, bool writes) {
    __shared__ int value;
    if (writes)
        value = 7;
    *out = value;
}

static Outcome stale_shared_memory(int) {
    const int expected = 7;
    int *out = fresh_ints(1);
    launch(1, 32, stale_kernel, out, true);
    launch(1, 32, stale_kernel, out, false);
    return device_holds(out, &expected, sizeof expected);
}

enum { ALL_AWAITED, LAST_PENDING, NOT_ASKED_FOR, PAST_THE_END, LARGE_SHARED_BYTES = 64 << 10 };

// Passes 16 bytes through the end of shared memory, in the second of two groups of copies.
static __global__ void copy_kernel(int4 *out, const int4 *in, int variant) {
    int4 *last = (int4 *)ptx_shared_memory() + LARGE_SHARED_BYTES / sizeof(int4) - (variant != PAST_THE_END);
    if (threadIdx.x > 0)
        return;
    ptx_start_copy(last - 1, in, false);
    ptx_commit_copies();
    ptx_start_copy(last, in, true);
    ptx_commit_copies();
    variant == LAST_PENDING ? ptx_await_copies<1>() : ptx_await_copies<0>();
    out[0] = last[-1], out[1] = last[0];
}

static Outcome copies(int variant) {
    const int expected[] = {0, 0, 0, 0, 1, 2, 3, 4};
    if (variant != NOT_ASKED_FOR)
        must(cudaFuncSetAttribute((const void *)copy_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  LARGE_SHARED_BYTES));
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(1);
    config.blockDim = dim3(32);
    config.dynamicSmemBytes = LARGE_SHARED_BYTES;
    int *out = fresh_ints(8);
    must(cudaLaunchKernelEx(&config, copy_kernel, (int4 *)out, (const int4 *)on_device(expected + 4, 16),
                            variant));
    return device_holds(out, expected, sizeof expected);
}

enum Fault { HALF_BARRIER, TWO_BARRIERS, HALF_SHUFFLE, OVERRUN, SHARED_OVERRUN, MISALIGNED, HOST, FREED };

struct View {
    bool unused;
    int *data;
};

static __global__ void faulty_kernel(View view, Fault fault) {
    __shared__ int small[THREADS - 1];
    unsigned thread = threadIdx.x;
    if ((fault == HALF_BARRIER || fault == TWO_BARRIERS) && thread < THREADS / 2)
        __syncthreads();
    if (fault == TWO_BARRIERS && thread >= THREADS / 2)
        __syncthreads();
    if (fault == HALF_SHUFFLE && thread % 2)
        __shfl_xor_sync(all_lanes, thread, 1);
    if (fault == SHARED_OVERRUN)
        view.data[thread] = small[thread] = 1;
    if (fault == MISALIGNED)
        *(float4 *)(view.data + 1) = float4{};
    view.data[thread + (fault == OVERRUN)] = 0;
}

static Outcome faulty(int fault) {
    int zeros[THREADS] = {};
    int *data = fresh_ints(THREADS);
    if (fault == FREED)
        must(cudaFree(data));
    launch(1, THREADS, faulty_kernel, View{false, fault == HOST ? zeros : data}, (Fault)fault);
    must(cudaStreamSynchronize(nullptr));
    return RIGHT;
}

static Outcome limits(int variant) {
    const dim3 grids[] = {dim3(0), dim3(1, 65536), dim3(1)};
    launch(grids[variant], variant == 2 ? 1056 : 32, stale_kernel, fresh_ints(1), true);
    return RIGHT;
}

static const char reverse[] = "DIT_SIM_THREADS=reverse";

const Scenario kernel_scenarios[] = {
    {"a block sum", sum<0>, WITH_BARRIER, RIGHT},
    {"a block sum, in reverse", sum<THREADS - 1>, WITH_BARRIER, RIGHT, nullptr, reverse},
    {"no barrier before the first thread reads", sum<0>, WITHOUT_BARRIER, WRONG},
    {"no barrier before the last thread reads", sum<THREADS - 1>, WITHOUT_BARRIER, WRONG, nullptr, reverse},
    {"shuffles at the edges of their groups", shuffles, 0, RIGHT},
    {"shuffles, in reverse", shuffles, 0, RIGHT, nullptr, reverse},
    {"shared memory left by an earlier launch", stale_shared_memory, 0, WRONG},
    {"copies that were awaited", copies, ALL_AWAITED, RIGHT},
    {"a wait that leaves out the last copy", copies, LAST_PENDING, WRONG},
    {"more shared memory than a kernel has asked for", copies, NOT_ASKED_FOR, REFUSED,
     "65536 bytes of shared"},
    {"a copy past the end of shared memory", copies, PAST_THE_END, STOPPED,
     "outside the block's shared memory"},
    {"a barrier for half a block", faulty, HALF_BARRIER, STOPPED, "others of its block reached the barrier"},
    {"two barriers for one block", faulty, TWO_BARRIERS, STOPPED, "others of its block reached the barrier"},
    {"a shuffle for half a warp", faulty, HALF_SHUFFLE, STOPPED, "others of its warp returned"},
    {"a store past an allocation", faulty, OVERRUN, STOPPED, "a kernel touched"},
    {"a store past a shared array", faulty, SHARED_OVERRUN, STOPPED, "out of bounds"},
    {"a misaligned vector", faulty, MISALIGNED, STOPPED, "misaligned address"},
    {"a host pointer inside a kernel's argument", faulty, HOST, STOPPED, "which is host memory"},
    {"a kernel on freed memory", faulty, FREED, STOPPED, "a kernel touched"},
    {"an empty grid", limits, 0, REFUSED, "a grid of 0"},
    {"a grid too tall", limits, 1, REFUSED, "a grid of 1 x 65536"},
    {"a block too large", limits, 2, REFUSED, "a block of 1056"},
    {},
};
