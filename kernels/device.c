#include "kernels/device.h"

#include "base/memory.h"
#include "kernels/host.h"
#include "kernels/reference/reference.h"

static Device *reference_device_open(DeviceKind kind, int threads) {
    Device *device = NEW(Device, 1);
    *device = (Device){.info = host_describe(kind, threads), .api = &host_api};
    memcpy(device->ops, reference_ops, sizeof device->ops);
    return device;
}

bool device_open(const char *name, int threads, Device **device, Error *error) {
    *device = NULL;
    if (strcmp(name, "reference") == 0)
        *device = reference_device_open(DEVICE_REFERENCE, threads);
    else if (strcmp(name, "cpu") == 0 || strcmp(name, "auto") == 0)
        *device = reference_device_open(DEVICE_CPU, threads);
    else
        return fail_usage(error, "--device: '%s' is not a device; use auto, cpu, cuda or cuda:N", name);
    return true;
}

void device_close(Device *device) {
    if (device)
        device->api->close(device);
}

int64_t op_workspace_bytes(const DeviceInfo *info, const OpCall *call) {
    (void)info, (void)call;
    return 0;
}
