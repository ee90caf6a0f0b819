// The modelled time of a run, for --plan.
#pragma once

#include "engine/plan/plan.h"

typedef struct {
    double step_seconds, total_seconds;
    bool is_calibrated; // by timing ops on the device
} Forecast;

// For a plan that fits. `device` is NULL for a card that is only described. `type` is that of the products.
Forecast forecast_run(Device *device, const DeviceInfo *info, const Plan *plan, DType type,
                      const RunMix *mix);
