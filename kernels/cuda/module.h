// All that libdit-cuda.so exports.
#pragma once

#include "kernels/device.h"

// The module has its own copy of base/, so it hands its messages to the program's log.
typedef void (*CudaNotice)(const char *message);

// DIT_CUDA_INTERFACE, which make sets to a checksum of the files that a tool and its module must agree on.
__attribute__((visibility("default"))) extern const uint32_t dit_cuda_interface;

// Opens GPU number `index` and runs the self-check.
typedef bool CudaModuleOpen(int index, CudaNotice notice, Device **device, Error *error);
__attribute__((visibility("default"))) CudaModuleOpen dit_cuda_open;
