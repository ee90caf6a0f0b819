// The GPU descriptions of configs/gpus.json, and the speeds that the planner assumes.
#pragma once

#include "engine/plan/cost_model.h"
#include "kernels/device.h"

// An idle card of this name. An unknown name is a usage error that lists the known ones.
bool card_describe(const char *name, DeviceInfo *info, Error *error);

// For a GPU, from the described card that is most like it.
DeviceSpeed device_speed(const DeviceInfo *info);
