// What this process may use of the machine.
#pragma once

#include <stdint.h>

// At least 1: the cores in its affinity mask, capped by its control groups' CPU quota.
int system_cores(void);

// What it can still allocate without swapping or passing a control group's limit. File pages that the system
// can drop count as available.
int64_t system_available_bytes(void);

int64_t system_resident_bytes(void);
int64_t system_peak_resident_bytes(void);
