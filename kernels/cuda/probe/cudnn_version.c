// cudnn-version LIBRARY: prints, as in "91900 9.19.0 13 1 0", cuDNN's version in two forms, the major version
// of CUDA that it is for (which no header states), whether its attention is sound, and whether that needs
// whole tiles. It needs no GPU.
#include "kernels/cuda/dnn_versions.h"

#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *library = argc == 2 ? dlopen(argv[1], RTLD_LAZY) : NULL;
    size_t (*version)(void) = library ? (size_t(*)(void))dlsym(library, "cudnnGetVersion") : NULL;
    size_t (*cuda)(void) = library ? (size_t(*)(void))dlsym(library, "cudnnGetCudartVersion") : NULL;
    if (!version || !cuda)
        return 1;
    DnnVersion v = dnn_split_version(version());
    return printf("%zu %zu.%zu.%zu %zu %d %d\n", version(), v.major, v.minor, v.patch, cuda() / 1000,
                  dnn_has_sound_attention(version()), dnn_needs_whole_tiles(version())) < 0;
}
