// A run's curves as a TensorBoard event file.
#pragma once

#include "report/history.h"

// Readers want steps in order, and results come newest first. So the file is always written whole, under a
// new name if it has changed, which a running TensorBoard takes for a restart; then the one before is
// removed.
bool events_write(const History *history, Error *error);
