// Balances regularisation images against the others, so that an epoch has as many of each.
#pragma once

#include "cache-format/samples.h"

typedef enum { BALANCE_FILL, BALANCE_TRIM, BALANCE_BOTH, BALANCE_NONE } Balance;
#define BALANCE_NAMES "fill|trim|both|none"

// Sets the samples' repeats. Those that are to be dropped get 0.
void balance_regularization(Sample *samples, int64_t count, Balance balance);
