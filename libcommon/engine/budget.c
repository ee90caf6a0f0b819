#include "engine/budget.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "engine/transfer.h"

// Code that is paged in later, thread stacks, and what libraries allocate for themselves.
#define LIBRARY_BYTES (48 * MIB)
#define THREAD_BYTES MIB
// Coarse, so that two runs of one command make the same plan.
#define PROCESS_GRANULE_BYTES (16 * MIB)

Budget budget_measure(const DeviceInfo *device, int64_t requested_bytes, int64_t caller_bytes) {
    int64_t resident = system_resident_bytes(), available = system_available_bytes();
    Budget budget = {.requested_bytes = requested_bytes, .host_free_bytes = resident + available};
    budget.process_bytes = round_up(resident, PROCESS_GRANULE_BYTES) + caller_bytes + LIBRARY_BYTES +
                           device->threads * THREAD_BYTES;
    bool gpu = device->kind == DEVICE_CUDA;
    // Unless told otherwise, leave the system a tenth: it needs a page cache to stream through.
    budget.free_bytes =
        gpu ? device->free_bytes : budget.host_free_bytes - (requested_bytes ? 0 : available / 10);
    budget.limit_bytes = requested_bytes ? min_i64(requested_bytes, budget.free_bytes) : budget.free_bytes;
    budget.outside_bytes = gpu ? device->driver_bytes : budget.process_bytes;
    return budget;
}

int64_t budget_device_bytes(const Budget *budget, const Plan *plan) {
    return budget->outside_bytes + plan->arena_bytes;
}

int64_t budget_host_bytes(const Budget *budget, const DeviceInfo *device, const Plan *plan) {
    if (device->kind != DEVICE_CUDA)
        return budget_device_bytes(budget, plan);
    return budget->process_bytes + transfer_host_bytes(device, plan->arena_bytes);
}

bool budget_check(const Budget *budget, const DeviceInfo *device, const Plan *plan, bool check_host,
                  const char *remedy, Error *error) {

    int64_t needed = budget_device_bytes(budget, plan), host_needed = budget_host_bytes(budget, device, plan);
    const char *less = remedy ? remedy : "use a device with more memory";
    if (!plan->fits && budget->requested_bytes && needed > budget->requested_bytes)
        return fail(
            error,
            "--memory-budget %s is too small: this needs at least %s; give --memory-budget %lldM, or %s",
            format_bytes(budget->requested_bytes).text, format_bytes(needed).text,
            (long long)divide_up(needed, MIB), less);
    if (!plan->fits && device->kind == DEVICE_CUDA && needed <= device->total_bytes)
        return fail_try_again(error,
                              "%s has %s free, and this needs at least %s: other processes hold the rest; "
                              "try again when they have finished",
                              device->name, format_bytes(budget->free_bytes).text, format_bytes(needed).text);
    if (!plan->fits)
        return fail(error, "%s has %s of memory free, and this needs at least %s; %s", device->name,
                    format_bytes(budget->free_bytes).text, format_bytes(needed).text, less);
    if (check_host && host_needed > budget->host_free_bytes)
        return fail(error, "the host has %s of memory free, and this needs %s; close other programs, or %s",
                    format_bytes(budget->host_free_bytes).text, format_bytes(host_needed).text, less);
    return true;
}
