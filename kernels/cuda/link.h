// The link between the ranks' GPUs, through NCCL, which is loaded only when they connect. DeviceApi describes
// the calls.
#pragma once

#include "kernels/cuda/gpu.h"

bool link_connect(Device *device, const OtherRanks *others, Error *error);
bool link_collective(Device *device, Stream stream, const Collective *call, Error *error);
bool link_find_failure(Device *device, Error *error);
void link_close(Gpu *gpu); // before its streams are waited for; accepts one that never connected
