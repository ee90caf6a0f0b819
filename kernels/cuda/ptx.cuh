// All the inline PTX, one instruction to a function. The simulator supplies its own model of each
// (tests/sim/include/simulated_ptx.h). Every lane of the warp makes the same call.
//
// With g = lane / 4 and t = lane % 4 * 2, a register holds the 16-bit elements t and t + 1 of:
//   a[r]: row g + 8 * (r % 2) of A, from column 8 * (r / 2) on
//   b[r]: column g of B, from row 8 * r on
// and sums[i] is element t + i % 2 of row g + 8 * (i / 2).
#pragma once

#include "kernels/cuda/pack.cuh"

#ifdef __CUDACC__

// Whether the card has ptx_multiply_16 and ptx_multiply_bytes.
DEVICE constexpr bool ptx_is_after_turing() {
#if __CUDA_ARCH__ >= 800
    return true;
#else
    return false;
#endif
}

// sums [16, 8] += A [16, 8] B [8, 8], in fp16.
DEVICE void ptx_multiply_8(float (&sums)[4], uint32_t a0, uint32_t a1, uint32_t b) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a0), "r"(a1), "r"(b));
}

// sums [16, 8] += A [16, 16] B [16, 8], in fp16 or bf16.
DEVICE void ptx_multiply_16(DType type, float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
#define MULTIPLY(types)                                                       \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." types               \
                 ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if (type == DTYPE_F16)
        MULTIPLY("f16.f16");
    else
        MULTIPLY("bf16.bf16");
#undef MULTIPLY
#else
    __trap();
#endif
}

// sums [16, 8] += A [16, 32] B [32, 8], in signed bytes. They lie as the halves of 16-bit elements would.
DEVICE void ptx_multiply_bytes(int32_t (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
                 "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    __trap();
#endif
}

// Four 8 x 8 matrices from shared memory. Lane 8 * m + j names row j of matrix m, aligned to 16 bytes. to[m]
// receives elements t and t + 1 of that matrix's row g or, transposed, of its column g.
DEVICE void ptx_load_matrices(uint32_t (&to)[4], const void *row, bool transposed) {
    uint32_t address = (uint32_t)__cvta_generic_to_shared(row);
#define LOAD(order)                                                                       \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0,%1,%2,%3}, [%4];" \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                     \
                 : "r"(address)                                                           \
                 : "memory")
    if (transposed)
        LOAD(".trans");
    else
        LOAD("");
#undef LOAD
}

// Transposes an 8 x 8 matrix, of whose row g each lane holds elements t and t + 1.
DEVICE uint32_t ptx_transpose(uint32_t pair) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

// What launch_shared asked for.
DEVICE void *ptx_shared_memory() {
    extern __shared__ __align__(128) uint8_t dynamic_shared[];
    return dynamic_shared;
}

// Starts to copy 16 aligned bytes from global to dynamic shared memory or, unless `present`, to write zeros.
// `from` must be a valid address either way. Lanes may differ in whether they call it. Turing copies at once.
DEVICE void ptx_start_copy(void *to, const void *from, bool present) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"((uint32_t)__cvta_generic_to_shared(to)), "l"(from), "r"(present ? 16 : 0)
                 : "memory");
#else
    *(uint4 *)to = present ? *(const uint4 *)from : uint4{};
#endif
}

// Makes a group, which may be empty, of the copies that this thread has started since its last group.
DEVICE void ptx_commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but this thread's latest PENDING groups. Other threads see the bytes after a barrier.
template <int PENDING> DEVICE void ptx_await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

#else
#include <simulated_ptx.h>
#endif
