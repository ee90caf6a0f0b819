// What kernels/cuda/ptx.cuh has in place of its inline PTX.
#pragma once

extern "C" {
#include "tests/sim/device/shared_memory.h"
#include "tests/sim/device/tensor_cores.h"
}

#define ptx_is_after_turing sim_is_after_turing
#define ptx_multiply_8(...) sim_multiply_8(SIM_SITE, __VA_ARGS__)
#define ptx_multiply_16(...) sim_multiply_16(SIM_SITE, __VA_ARGS__)
#define ptx_multiply_bytes(...) sim_multiply_bytes(SIM_SITE, __VA_ARGS__)
#define ptx_load_matrices(...) sim_load_matrices(SIM_SITE, __VA_ARGS__)
#define ptx_transpose(...) sim_transpose(SIM_SITE, __VA_ARGS__)
#define ptx_shared_memory sim_shared_memory
#define ptx_start_copy(...) sim_start_copy(SIM_SITE, __VA_ARGS__)
#define ptx_commit_copies sim_commit_copies

template <int PENDING> inline void ptx_await_copies() {
    sim_await_copies(PENDING);
}
