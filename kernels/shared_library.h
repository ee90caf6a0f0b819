// A library that is loaded only when it is needed, and whose functions are kept in a struct.
//
//     #define FIND(name) {#name, (void *)&nccl->name},
//     const SharedFunction functions[] = {FIND(ncclAllReduce) FIND(ncclBroadcast)};
//     const char *cause = shared_library_load(functions, COUNT_OF(functions), "libnccl.so.%d", 2);
#pragma once

typedef struct {
    const char *name;
    void *pointer; // the address of a function pointer
} SharedFunction;

// Loads a file, which is never unloaded: a path, or a name in the system's folders or in the run path of the
// caller's program or module. Returns NULL, or dlerror's text.
const char *shared_library_load(const SharedFunction *functions, int count, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
