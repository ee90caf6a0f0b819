// All that libdit-cuda.so exports.
#pragma once

#include "kernels/device.h"

// The module has its own copy of base/, so it hands its messages to the program's log.
typedef void (*CudaNotice)(const char *message);

// Opens GPU number `index` and runs the self-check.
typedef bool CudaModuleOpen(int index, CudaNotice notice, Device **device, Error *error);
__attribute__((visibility("default"))) CudaModuleOpen dit_cuda_open;
