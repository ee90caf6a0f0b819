#include "base/format.h"

#include <math.h>
#include <stdio.h>

ShortText format_bytes(int64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    int unit = 0;
    for (; fabs(value) >= 1023.95; unit++)
        value /= 1024;
    ShortText result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0, value, units[unit]);
    return result;
}

ShortText format_duration(double seconds) {
    ShortText result;
    int whole = (int)lround(fmin(fmax(seconds, 0), 2e9));
    if (seconds < 9.95)
        snprintf(result.text, sizeof result.text, "%.1fs", fmax(seconds, 0));
    else if (whole < 60)
        snprintf(result.text, sizeof result.text, "%ds", whole);
    else if (whole < 3600)
        snprintf(result.text, sizeof result.text, "%dm%02ds", whole / 60, whole % 60);
    else
        snprintf(result.text, sizeof result.text, "%dh%02dm", whole / 3600, whole / 60 % 60);
    return result;
}
