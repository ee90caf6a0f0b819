// Runs every op on a few small cases, and compares the results with kernels/reference.
#pragma once

#include "kernels/cuda/gpu.h"

bool self_check(Gpu *gpu, Error *error);
