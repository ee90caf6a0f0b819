// The tuned back end for the host. docs/dev/backends.md describes it.
#pragma once

#include "kernels/device.h"

// Uses the highest instruction level that the processor has, or that DIT_CPU allows.
bool cpu_device_open(int threads, Device **device, Error *error);

// The same at every instruction level.
int64_t cpu_workspace_bytes(int threads, const OpCall *call);
