// The flags that fill a RuntimeOptions: --device, --mixed-precision, --memory-budget, --host-memory, --plan
// and --gpu.
//
//     .groups = {..., {"Common", common_options, offsetof(Settings, common)},
//                {"Device", runtime_options, offsetof(Settings, runtime)}}
// --threads is in common_options too, which has its help text. The one flag sets both fields.
#pragma once

#include "cli/options.h"

extern const Option runtime_options[];
