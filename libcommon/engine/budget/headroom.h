// Keeps a part of a GPU's free memory out of every plan, where a desktop shares the card.
#pragma once

#include "kernels/device.h"

// Moves the desktop's share, or the size in DIT_CUDA_HEADROOM, from free_bytes to headroom_bytes, and says
// so.
bool headroom_leave(DeviceInfo *gpu, Error *error);
