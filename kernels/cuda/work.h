// What the CUDA ops move besides their operands, and the rates at which they multiply. Like workspace.h, it
// needs neither a GPU nor the toolkit.
#pragma once

#include "kernels/device.h"

OpWork cuda_work(const DeviceInfo *info, const OpCall *call);
