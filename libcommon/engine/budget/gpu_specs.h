// The built-in table of GPUs, compiled in from configs/gpus.json, and the speeds that the planner assumes.
#pragma once

#include "engine/plan/cost_model.h"
#include "kernels/device.h"

// More ranks than this are taken to span hosts.
enum { MAX_GPUS_PER_HOST = 8 };

// Describes an idle card of this name, for --gpu. A name that fits no card, or several, is a usage error that
// lists the choices.
bool card_describe(const char *name, DeviceInfo *info, Error *error);

// A GPU gets the speeds of the table's card that is most like it.
DeviceSpeed device_speed(const DeviceInfo *info);
