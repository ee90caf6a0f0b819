// OP_CONV: cuDNN where it is installed and takes the call; otherwise patches are unfolded a chunk at a time
// and multiplied by the weights.
#pragma once

#include "kernels/cuda/kernels.h"

GpuLibraryOp gpu_conv;
