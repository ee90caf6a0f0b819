#include "engine/budget/headroom.h"

#include "base/log.h"
#include "base/memory.h"
#include "cli/options.h"

// Allowances, not measurements. Under WSL2 an allocation never fails: Windows pages a full card to host
// memory, and users have seen that with 2 GB reported free (microsoft/WSL issues 11050 and 41176).
static const struct {
    int64_t bytes;
    const char *reason;
} defaults[] = {
    [DESKTOP_NONE] = {0, ""},
    [DESKTOP_DISPLAY] = {GIB, ", since it drives a display"},
    [DESKTOP_WSL2] = {2 * GIB, ", since under WSL2 a full card is paged to host memory"},
};

bool headroom_leave(DeviceInfo *gpu, Error *error) {
    const char *given = getenv("DIT_CUDA_HEADROOM");
    int64_t bytes = defaults[gpu->desktop].bytes;
    // A number without its unit would take the headroom away.
    if (given && *given && (!parse_size(given, &bytes) || (bytes > 0 && bytes < MIB)))
        return fail_usage(error, "DIT_CUDA_HEADROOM: '%s' is not a size; give one such as 512M, 2G or 0",
                          given);
    gpu->headroom_bytes = bytes;
    gpu->free_bytes = max_i64(gpu->free_bytes - bytes, 0);
    if (bytes > 0)
        log_note("leaving %s of the GPU free%s; DIT_CUDA_HEADROOM sets that size", format_bytes(bytes).text,
                 defaults[gpu->desktop].reason);
    return true;
}
