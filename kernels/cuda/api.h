// DeviceApi on the CUDA runtime: memory, copies, streams and events.
#pragma once

#include "kernels/cuda/gpu.h"

extern const DeviceApi gpu_api;
