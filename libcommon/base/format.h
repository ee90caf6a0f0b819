// Sizes and durations, as people read them.
#pragma once

#include <stdint.h>

// Returned by value, for use inside a call.
typedef struct {
    char text[32];
} ShortText;

ShortText format_bytes(int64_t bytes);     // "512 B", "3.4 MiB", "22.2 GiB"
ShortText format_duration(double seconds); // "0.4s", "12s", "3m05s", "2h07m"
