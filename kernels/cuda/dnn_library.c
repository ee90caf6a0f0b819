#include "kernels/cuda/dnn_library.h"

#include "base/memory.h"
#include "kernels/shared_library.h"

#include <dlfcn.h>
#include <string.h>

// Preloads a library that cuDNN will open by name, so that it gets this copy: from `folder`, else by name,
// else from where pip puts it beside cuDNN. Frees `file`.
static bool load_for_cudnn(const DnnLibrary *library, const char *folder, char *file,
                           const SharedFunction *function) {
    static const char *const beside[] = {".", "../../cublas/lib", "../../cuda_nvrtc/lib", "../../cu13/lib"};
    int count = function != NULL;
    bool loaded = (*folder && !shared_library_load(function, count, "%s/%s", folder, file)) ||
                  !shared_library_load(function, count, "%s", file);
    Dl_info cudnn;
    const char *slash =
        dladdr((void *)library->cudnnGetVersion, &cudnn) ? strrchr(cudnn.dli_fname, '/') : NULL;
    for (int i = 0; slash && !loaded && i < COUNT_OF(beside); i++)
        loaded = !shared_library_load(function, count, "%.*s/%s/%s", (int)(slash - cudnn.dli_fname),
                                      cudnn.dli_fname, beside[i], file);
    free(file);
    return loaded;
}

// The newest NVRTC that make found comes first, since an older one may not know the card. Returns its
// version, or 0 if none loads.
static int load_compiler(const DnnLibrary *library) {
    int (*version)(int *, int *), major = library->cuda_major, minor;
    if (!load_for_cudnn(library, DIT_NVRTC_FOLDER, string_format("libnvrtc.so.%d", major),
                        &(SharedFunction){"nvrtcVersion", (void *)&version}) ||
        version(&major, &minor) != 0)
        return 0;
    load_for_cudnn(library, DIT_NVRTC_FOLDER, string_format("libnvrtc-builtins.so.%d.%d", major, minor),
                   NULL);
    return 1000 * major + 10 * minor;
}

char *dnn_library_load(DnnLibrary *library) {
#define FIND(name) {#name, (void *)&library->name},
    const SharedFunction functions[] = {FOR_EACH_DNN_FUNCTION(FIND)};
    const char *cause = shared_library_load(functions, COUNT_OF(functions), "libcudnn.so.%d", CUDNN_MAJOR);
    if (cause)
        return string_format("cuDNN does not load (%s)", cause);
    library->cuda_major = (int)(library->cudnnGetCudartVersion() / 1000);
    // cuDNN aborts the process if it cannot open the cuBLASLt of its own major version of CUDA.
    if (!load_for_cudnn(library, "", string_format("libcublasLt.so.%d", library->cuda_major), NULL))
        return string_format("cuDNN is for CUDA %d, whose libcublasLt does not load", library->cuda_major);
    library->compiler_version = load_compiler(library);
    return NULL;
}

static char *start(DnnLibrary *library, cudaStream_t stream) {
    char *cause = dnn_library_load(library);
    if (cause)
        return cause;
    cudnnHandle_t handle = NULL;
    cudnnStatus_t status = library->cudnnCreate(&handle);
    library->handle = status == CUDNN_STATUS_SUCCESS ? handle : NULL;
    THEN(status, library->cudnnSetStream(handle, stream));
    return status == CUDNN_STATUS_SUCCESS ? NULL
                                          : string_format("cuDNN does not start on this GPU and driver");
}

const DnnLibrary *dnn_library_of(Gpu *gpu) {
    if (!gpu->cudnn) {
        gpu->cudnn = NEW(DnnLibrary, 1);
        gpu->cudnn->cause = start(gpu->cudnn, gpu->streams[STREAM_COMPUTE]);
    }
    return gpu->cudnn;
}

void dnn_library_close(DnnLibrary *library) {
    if (!library)
        return;
    if (library->handle)
        library->cudnnDestroy(library->handle);
    free(library->cause);
    free(library);
}
