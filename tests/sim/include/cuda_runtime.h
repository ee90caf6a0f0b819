// Stands before the toolkit's cuda_runtime.h, so that a .cu file compiles as plain C++: the built-in
// variables and functions that nvcc would supply, and a launch that queues the kernel on the simulator.
// Add to it as kernels need more.
#pragma once
#pragma GCC system_header

// Shared arrays are the module's only thread-local data, which lets a launch find and poison them.
// AddressSanitizer guards static arrays only.
#ifdef __SANITIZE_ADDRESS__
#define __shared__ static
#else
#define __shared__ static thread_local
#endif
#define __launch_bounds__(...)

#include_next <cuda_runtime.h>

#include "tests/sim/device/grid.h"

#include <math.h>
#include <string.h>
#include <type_traits>

static const uint3 &threadIdx = sim_place.thread, &blockIdx = sim_place.block;
static const uint3 &blockDim = sim_place.block_size, &gridDim = sim_place.grid_size;
static constexpr int warpSize = SIM_WARP_SIZE;

namespace sim {

template <typename To, typename From> inline To same_bits(From from) {
    To to{};
    memcpy((void *)&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return to;
}

template <typename T> inline T shuffle(SimSite site, unsigned mask, T value, unsigned source) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8, "a shuffle moves 32 or 64 bits");
    return same_bits<T>(sim_shuffle(site, mask, same_bits<uint64_t>(value), source));
}

// The lane at `place` in the caller's group of `width` lanes; outside the group, the caller itself.
inline unsigned lane_in_group(unsigned place, int width) {
    unsigned lane = threadIdx.x % warpSize;
    return place < (unsigned)width ? lane - lane % width + place : lane;
}

#if __has_builtin(__builtin_clear_padding)
constexpr bool clears_padding = true;
#else
constexpr bool clears_padding = false;
#define __builtin_clear_padding(address) (void)(address)
#endif

// The kernel's parameters by value, as a launch takes them.
template <typename... Parameters> struct Arguments {
    void fill() {
    }
    template <typename Kernel, typename... Earlier> void call(Kernel kernel, const Earlier &...all) const {
        kernel(all...);
    }
};

template <typename First, typename... Rest> struct Arguments<First, Rest...> {
    First first;
    Arguments<Rest...> rest;
    void fill(First value, Rest... others) {
        first = value;
        rest.fill(others...);
    }
    template <typename Kernel, typename... Earlier>
    void call(Kernel kernel, const Earlier &...earlier) const {
        rest.call(kernel, earlier..., first);
    }
};

template <typename... Parameters> void call_kernel(void (*function)(), const void *arguments) {
    ((const Arguments<Parameters...> *)arguments)->call((void (*)(Parameters...))function);
}

template <typename... Parameters, typename... Given>
cudaError_t launch(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...), Given &&...given) {
    Arguments<Parameters...> arguments;
    memset((void *)&arguments, 0, sizeof arguments);
    arguments.fill(given...);
    static_assert(std::is_trivially_copyable_v<decltype(arguments)> && alignof(decltype(arguments)) <= 16);
    static_assert(sizeof arguments <= 4096, "a kernel takes at most 4 KiB of parameters");
    // Only a copy is cleared: after a long array of structs, gcc 12's builtin clears the wrong bytes.
    auto cleared = arguments;
    __builtin_clear_padding(&cleared);
    SimKernel erased = {(void (*)())kernel, call_kernel<Parameters...>, config->dynamicSmemBytes};
    return sim_launch(config, erased, &arguments, sizeof arguments, clears_padding ? &cleared : nullptr);
}

} // namespace sim

#define cudaLaunchKernelEx sim::launch

#define SIM_SITE (SimSite{__FILE__, __LINE__})
#define __syncthreads() sim_barrier(SIM_SITE)
#define __syncwarp() sim_warp_meet(SIM_SITE)
#define __shfl_sync(...) sim::shuffle_from(SIM_SITE, __VA_ARGS__)
#define __shfl_down_sync(...) sim::shuffle_down(SIM_SITE, __VA_ARGS__)
#define __shfl_xor_sync(...) sim::shuffle_xor(SIM_SITE, __VA_ARGS__)

namespace sim {

template <typename T> inline T shuffle_from(SimSite site, unsigned mask, T value, int lane, int width = 32) {
    return shuffle(site, mask, value, lane_in_group((unsigned)lane % width, width));
}

template <typename T>
inline T shuffle_down(SimSite site, unsigned mask, T value, unsigned delta, int width = 32) {
    return shuffle(site, mask, value, lane_in_group(threadIdx.x % width + delta, width));
}

// A lane may read from an earlier group, but not from a later one.
template <typename T> inline T shuffle_xor(SimSite site, unsigned mask, T value, int flip, int width = 32) {
    unsigned lane = threadIdx.x % warpSize, source = lane ^ flip;
    return shuffle(site, mask, value, source <= (lane | (width - 1)) ? source : lane);
}

} // namespace sim

inline float __uint_as_float(unsigned value) {
    return sim::same_bits<float>(value);
}

inline unsigned __float_as_uint(float value) {
    return sim::same_bits<unsigned>(value);
}

template <typename T> inline void __stwb(T *address, T value) {
    *address = value;
}

template <typename T> inline T __ldg(const T *address) {
    return *address;
}

// One thread runs at a time, so every access is atomic and in order.
inline unsigned atomicAdd(unsigned *address, unsigned value) {
    unsigned old = *address;
    *address = old + value;
    return old;
}

inline void __threadfence() {
}

// Each of the selector's four low nibbles picks one of the eight bytes.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    uint64_t bytes = (uint64_t)high << 32 | low;
    unsigned picked = 0;
    for (int i = 0; i < 4; i++)
        picked |= (unsigned)(bytes >> (selector >> 4 * i & 7) * 8 & 255) << 8 * i;
    return picked;
}

inline float __fmul_rn(float a, float b) {
    return a * b;
}

inline int __dp4a(int a, int b, int sum) {
    for (int shift = 0; shift < 32; shift += 8)
        sum += (signed char)(a >> shift) * (signed char)(b >> shift);
    return sum;
}

inline float rsqrtf(float value) {
    return 1.0f / sqrtf(value);
}

// As documented, the quotient is zero for a divisor between 2^126 and 2^128.
inline float __fdividef(float dividend, float divisor) {
    return fabsf(divisor) > 0x1p126f ? dividend * 0.0f / divisor : dividend / divisor;
}
