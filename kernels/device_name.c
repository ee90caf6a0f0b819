// The names that --device takes. Separate from device.c, so that checking one links no back end.
#include "kernels/device.h"

#include <stdlib.h>
#include <string.h>

int device_cuda_index(const char *name) {
    if (strncmp(name, "cuda:", strlen("cuda:")) != 0)
        return -1;
    const char *number = name + strlen("cuda:");
    size_t digits = strspn(number, "0123456789");
    return digits >= 1 && digits <= 4 && !number[digits] ? (int)strtol(number, NULL, 10) : -1;
}

bool device_check_name(const char *name, Error *error) {
    return !strcmp(name, "auto") || !strcmp(name, "cpu") || !strcmp(name, "cuda") ||
           !strcmp(name, "reference") || device_cuda_index(name) >= 0 ||
           fail_usage(error, "--device: '%s' is not a device; use auto, cpu, cuda or cuda:N", name);
}
