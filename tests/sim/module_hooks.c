// The two calls of the shipped module that the linker diverts (--wrap) in the simulated build.
#include "kernels/cuda/self_check.h"
#include "tests/sim/device/settings.h"

#include <dlfcn.h>
#include <string.h>

__typeof__(self_check) __real_self_check, __wrap_self_check;
__typeof__(dlopen) __real_dlopen, __wrap_dlopen;

// With arithmetic off there are no values to compare. The trials of library calls still run, and pass,
// because their verdict is downloaded, and zero means no fault.
bool __wrap_self_check(Gpu *gpu, Error *error) {
    return !sim_settings()->arithmetic || __real_self_check(gpu, error);
}

// The stand-in for cuDNN is part of the simulated driver, and no search path may find the real one.
void *__wrap_dlopen(const char *file, int flags) {
    if (strncmp(file, "libcudnn.", strlen("libcudnn.")) == 0)
        file = sim_fault(FAULT_NO_CUDNN) ? "libcudnn-absent.so" : "libcuda.so.1";
    return __real_dlopen(file, flags);
}
