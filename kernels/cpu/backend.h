// The parts of the CPU back end. Each has a function that sizes its workspace and one that runs in it.
#pragma once

#include "base/memory.h"
#include "kernels/cpu/multiplier.h"
#include "kernels/cpu/onednn.h"

typedef struct {
    int threads;
    const Kernels *kernels;
    const Int8Tile *int8_tile;
    const Multiplier *pairs; // NULL without bf16 instructions
    const OneDnn *onednn;    // NULL where our own products are as fast
} Cpu;

// The highest level that the processor has.
const Kernels *cpu_best_kernels(void);

// The faster of those that suit operands of this type, given whether what is packed transposed allows pairs.
const Multiplier *cpu_multiplier(const Cpu *cpu, DType type, bool allows_pairs);

// OP_GEMM and OP_CONV.
int64_t product_workspace_bytes(int threads, const OpCall *call);
void product_run(const Cpu *cpu, const OpCall *call);

int64_t quantized_product_workspace_bytes(int threads, const OpCall *call);
void quantized_product_run(const Cpu *cpu, const OpCall *call);

int64_t int8_product_workspace_bytes(int threads, const OpCall *call);
void int8_product_run(const Cpu *cpu, const OpCall *call);

int64_t attention_workspace_bytes(int threads, const OpCall *call);
void attention_run(const Cpu *cpu, const OpCall *call);

int64_t attention_backward_workspace_bytes(int threads, const OpCall *call);
void attention_backward_run(const Cpu *cpu, const OpCall *call);

int64_t group_moments_workspace_bytes(int threads, const OpCall *call);
void group_moments_run(const Cpu *cpu, const OpCall *call);

int64_t group_norm_workspace_bytes(int threads, const OpCall *call);
void group_norm_run(const Cpu *cpu, const OpCall *call);

int64_t gradient_norm_workspace_bytes(int threads, const OpCall *call);
void gradient_norm_run(const Cpu *cpu, const OpCall *call);

int64_t column_sum_workspace_bytes(int threads, const OpCall *call);
void column_sum_run(const Cpu *cpu, const OpCall *call);

int64_t qk_weight_workspace_bytes(int threads, const OpCall *call);
void qk_weight_run(const Cpu *cpu, const OpCall *call);

int64_t adafactor_workspace_bytes(int threads, const OpCall *call);
void adafactor_run(const Cpu *cpu, const OpCall *call);

int64_t prodigy_estimate_workspace_bytes(int threads, const OpCall *call);
void prodigy_estimate_run(const Cpu *cpu, const OpCall *call);

void loss_scale_run(const Cpu *cpu, const OpCall *call);

// The ops of Kernels.blocks.
void blocks_run(const Cpu *cpu, const OpCall *call);

// The stride of a scratch matrix: an odd number of lines, so that a column spreads over all cache sets.
static inline int64_t scratch_stride(int64_t cols) {
    return (divide_up(cols, LINE_FLOATS) | 1) * LINE_FLOATS;
}

// Lays out scratch: returns the offset of `count` more floats, which start on a line.
static inline int64_t scratch_take(int64_t *floats, int64_t count) {
    int64_t offset = *floats;
    *floats += round_up(count, LINE_FLOATS);
    return offset;
}
