// Kernel launches: their limits, their arguments and their shared memory.
#include "base/memory.h"
#include "tests/sim/device/grid.h"
#include "tests/sim/device/memory.h"
#include "tests/sim/device/report.h"
#include "tests/sim/device/settings.h"
#include "tests/sim/device/shared_memory.h"
#include "tests/sim/device/streams.h"
#include "tests/sim/device/tensor_cores.h"
#include "tests/sim/libraries/context.h"

#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_GRID_YZ = 65535, MAX_ARGUMENT_BYTES = 4096, DEFAULT_SHARED_BYTES = 48 * 1024 };

bool sim_probes_launches;

typedef struct {
    SimKernel kernel;
    uint3 grid_size;
    unsigned block_threads;
    _Alignas(16) char arguments[MAX_ARGUMENT_BYTES];
} Launch;

// Shared arrays are the thread-local data of the object that holds the kernel. It exists once it was used.
static int poison_shared_memory(struct dl_phdr_info *object, size_t size, void *function) {
    (void)size;
    bool holds_kernel = false;
    size_t shared_bytes = 0;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_TLS)
            shared_bytes = segment->p_memsz;
        if (segment->p_type == PT_LOAD)
            holds_kernel |= (uintptr_t)function - (object->dlpi_addr + segment->p_vaddr) < segment->p_memsz;
    }
    if (holds_kernel && object->dlpi_tls_data)
        memset(object->dlpi_tls_data, SIM_POISON, shared_bytes);
    return holds_kernel;
}

static void run_launch(const void *arguments) {
    const Launch *launch = arguments;
    dl_iterate_phdr(poison_shared_memory, (void *)launch->kernel.function);
    sim_grid_run(launch->kernel, launch->arguments, launch->grid_size, launch->block_threads);
}

// Sizes and offsets stay far below the addresses of a position-independent program. A word with a small
// low half is an enum, beside padding that the compiler failed to clear.
static bool is_host_address(char *word) {
    if ((uint32_t)(uintptr_t)word < 256 || (uintptr_t)word < (uintptr_t)1 << 44 ||
        (uintptr_t)word >= (uintptr_t)1 << 48)
        return false;
    unsigned char resident;
    return mincore(word - (uintptr_t)word % getpagesize(), 1, &resident) == 0;
}

// The kernel would run, because the simulated device shares the host's address space.
static void reject_host_pointers(const char *arguments, size_t bytes) {
    for (size_t offset = 0; offset + sizeof(char *) <= bytes; offset += sizeof(char *)) {
        char *word;
        memcpy(&word, arguments + offset, sizeof word);
        if (sim_memory_space(word, 0) == SPACE_PAGEABLE && is_host_address(word))
            sim_stop("a kernel's arguments hold %p, which is host memory, at byte %zu", (void *)word, offset);
    }
}

// The dynamic shared memory that a launch of this kernel may ask for.
static size_t *shared_limit(const void *kernel) {
    typedef struct {
        const void *kernel;
        size_t bytes;
    } Limit;
    static Limit *limits;
    static int64_t count;
    for (int64_t i = 0; i < count; i++)
        if (limits[i].kernel == kernel)
            return &limits[i].bytes;
    Limit limit = {kernel, DEFAULT_SHARED_BYTES};
    APPEND(limits, count, limit);
    return &limits[count - 1].bytes;
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value) {
    if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize)
        sim_stop("%s: attribute %d is not simulated", __func__, attr);
    if (value < 0 || (size_t)value > sim_most_shared_bytes())
        return sim_refuse(cudaErrorInvalidValue, "a limit of %d bytes of shared memory", value);
    *shared_limit(func) = (size_t)value;
    return sim_context();
}

static cudaError_t check_launch(const cudaLaunchConfig_t *config, SimKernel kernel) {
    dim3 grid = config->gridDim, block = config->blockDim;
    if (sim_fault(FAULT_NO_KERNEL_IMAGE))
        return cudaErrorNoKernelImageForDevice;
    if (!grid.x || !grid.y || !grid.z || grid.x > INT32_MAX || grid.y > MAX_GRID_YZ || grid.z > MAX_GRID_YZ)
        return sim_refuse(cudaErrorInvalidConfiguration, "a grid of %u x %u x %u", grid.x, grid.y, grid.z);
    uint64_t threads = (uint64_t)block.x * block.y * block.z;
    if (threads == 0 || threads > SIM_MAX_BLOCK_THREADS)
        return sim_refuse(cudaErrorInvalidConfiguration, "a block of %lu threads", threads);
    if (config->dynamicSmemBytes > *shared_limit((const void *)kernel.function))
        return sim_refuse(cudaErrorInvalidValue, "%zu bytes of shared memory", config->dynamicSmemBytes);
    if (threads != block.x || threads % SIM_WARP_SIZE || config->numAttrs)
        sim_stop("only 1-D blocks of whole warps, with no attributes, are simulated");
    return cudaSuccess;
}

cudaError_t sim_launch(const cudaLaunchConfig_t *config, SimKernel kernel, const void *arguments,
                       size_t argument_bytes, const void *without_padding) {
    cudaError_t result = sim_context();
    if (result == cudaSuccess)
        result = check_launch(config, kernel);
    if (result != cudaSuccess)
        return result;
    if (without_padding)
        reject_host_pointers(without_padding, argument_bytes);
    Launch launch;
    launch.kernel = kernel;
    launch.grid_size = (uint3){config->gridDim.x, config->gridDim.y, config->gridDim.z};
    launch.block_threads = config->blockDim.x;
    memcpy(launch.arguments, arguments, argument_bytes);
    size_t used_bytes = offsetof(Launch, arguments) + argument_bytes;
    sim_stream_queue(sim_stream(config->stream),
                     (SimWork){"a kernel", false, run_launch, &launch, used_bytes});
    sim_counts.kernel_launches++;
    sim_counts.tensor_core_calls +=
        sim_probes_launches && sim_uses_tensor_cores(kernel, arguments, config->blockDim.x);
    return cudaSuccess;
}
