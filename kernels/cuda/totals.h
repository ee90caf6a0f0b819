// Which way a CUDA op runs, and its workspace and launches in all. Like workspace.h, this needs no toolkit.
#pragma once

#include "kernels/device.h"

int64_t cuda_workspace_bytes(const DeviceInfo *info, const OpCall *call);
int64_t cuda_launches(const DeviceInfo *info, const OpCall *call);

// Whether a product's low-rank term runs as more depth, in its operands' margins.
bool folds_term(const OpCall *call);
// Whether no kernel takes the call whole, so that it runs as the steps of kernels/lowering.h.
bool cuda_lowers(const OpCall *call);
int64_t lowered_workspace_bytes(const DeviceInfo *info, const OpCall *call);
