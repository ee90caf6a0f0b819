// Corrects a device's assumed speeds by timing a few real ops on it. The result differs from run to run, so
// it is only for printing: a plan that depended on it would not repeat.
#pragma once

#include "engine/plan/plan.h"

// Times the kinds of work that the plan's step has, for about a second, in no more memory than its arena.
// `type` is that of its products. It returns false and leaves the speeds for a step too small to be worth it,
// on a simulated device, and with a warning if an op fails.
bool calibrate_speed(Device *device, const Plan *plan, DType type, DeviceSpeed *speed);
