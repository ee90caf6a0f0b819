// Corrects a device's assumed speeds by timing a few real ops on it. The result differs from run to run, so
// it is only for printing: a plan that depended on it would not repeat.
#pragma once

#include "engine/plan/plan.h"

// Times the kinds of work that the plan's step has, for about a second, in no more memory than its arena.
// `type` is that of its products. `*is_timed` is false, and the speeds stay, for a step too small to be worth
// it and on a simulated device.
bool calibrate_speed(Device *device, const Plan *plan, DType type, DeviceSpeed *speed, bool *is_timed,
                     Error *error);
