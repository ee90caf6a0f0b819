// OP_ATTENTION and OP_ATTENTION_BACKWARD, each on the fastest engine that has passed its trial: cuDNN, the
// project's own fused kernels, or the portable path.
#pragma once

#include "kernels/cuda/kernels.h"

GpuLibraryOp gpu_attention;
int gpu_attention_count_plans(Device *device, int *done);
// Waits for the plans that the warm-ups asked cuDNN for, and gives them their trials.
bool gpu_attention_finish_warm_up(Gpu *gpu, Error *error);
bool gpu_attention_lacks_cudnn(Device *device, const OpCall *call);
// Only waits, for another user of cuDNN's handle.
void gpu_attention_wait_for_plans(Gpu *gpu);
void gpu_attention_close(struct AttentionChoices *choices); // accepts NULL

// fused_attention.cu
GpuOp gpu_fused_attention;
// After cuDNN's backward pass: computes dq again for each block of queries in which it is not finite.
GpuOp gpu_repair_dq;

// padding_mask.cu
// Before cuDNN takes the group of samples that starts at `first`: writes their counts to the workspace.
bool gpu_stage_counts(Gpu *gpu, const OpCall *call, int64_t first, Error *error);
// After cuDNN's backward pass, which promises nothing of these rows of dk and dv.
GpuOp gpu_clear_masked_keys;
