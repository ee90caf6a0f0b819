// cuDNN's convolution. The library is optional, and is loaded when a call first suits it.
#pragma once

#include "kernels/cuda/gpu.h"

// Sets *taken. When that is false, the caller takes the portable path, and the user has been told of any
// cause that is not the shape itself. With `warming`, a new shape gets its trial, which overwrites the
// operands.
bool dnn_conv(Gpu *gpu, const OpCall *call, bool warming, bool *taken, Error *error);
// Closes the library too, so close attention first.
void dnn_close(Gpu *gpu);
