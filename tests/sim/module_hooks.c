// The calls of the shipped module that the linker diverts (--wrap) in the simulated build.
#include "kernels/cuda/self_check.h"
#include "kernels/link_check.h"
#include "tests/sim/device/settings.h"
#include "tests/sim/libraries/context.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

__typeof__(self_check) __real_self_check, __wrap_self_check;
__typeof__(link_check) __real_link_check, __wrap_link_check;
__typeof__(dlopen) __real_dlopen, __wrap_dlopen;
__typeof__(access) __real_access, __wrap_access;

// With arithmetic off there are no values to compare. The trials of library calls still run, and pass,
// because their verdict is downloaded, and zero means no fault.
bool __wrap_self_check(Gpu *gpu, Error *error) {
    gpu->device.info.is_simulated = true;
    return !sim_settings()->arithmetic || __real_self_check(gpu, error);
}

bool __wrap_link_check(Device *device, const char *advice, Error *error) {
    return !sim_settings()->arithmetic || __real_link_check(device, advice, error);
}

static bool names(const char *file, const char *library) {
    return strncmp(basename(file), library, strlen(library)) == 0;
}

// The stand-ins are part of the simulated driver, and no search path may find the real libraries.
void *__wrap_dlopen(const char *file, int flags) {
    bool is_absent = (names(file, "libcudnn.") && sim_fault(FAULT_NO_CUDNN)) ||
                     (names(file, "libnccl.") && sim_fault(FAULT_NO_NCCL)) ||
                     (names(file, "libnvrtc") && sim_fault(FAULT_NO_NVRTC));
    if (names(file, "libcublasLt.") && sim_fault(FAULT_MISMATCHED_CUDNN)) {
        is_absent = !sim_fault(FAULT_CUBLAS_BESIDE_CUDNN) || !strstr(file, "/../../cublas/lib/");
        if (!is_absent)
            sim_load_mismatched_cublaslt();
    }
    return __real_dlopen(is_absent ? "libabsent.so" : "libcuda.so.1", flags);
}

int __wrap_access(const char *name, int type) {
    return strcmp(name, "/dev/dxg") == 0 ? (sim_fault(FAULT_WSL2) ? 0 : -1) : __real_access(name, type);
}
