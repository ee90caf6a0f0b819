// Runs a kernel's threads: one block at a time, and one warp all the way to its next barrier before the
// next warp starts. So a missing barrier gives a wrong answer in one of the two thread orders, every time.
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { SIM_WARP_SIZE = 32, SIM_MAX_BLOCK_THREADS = 1024, SIM_WARP_TABLE_BYTES = 2048 };

// Where a barrier or a shuffle is in the source.
typedef struct {
    const char *file;
    int line;
} SimSite;

typedef struct {
    uint3 thread, block, block_size, grid_size;
} SimPlace;

extern SimPlace sim_place; // of the running thread

typedef struct {
    void (*function)(void);                                      // the kernel, whatever its type
    void (*call)(void (*function)(void), const void *arguments); // runs one thread of it
    size_t shared_bytes;                                         // dynamic, of each block
} SimKernel;

void sim_grid_run(SimKernel kernel, const void *arguments, uint3 grid_size, unsigned block_threads);

// These stop the process unless every thread of the block, or of the warp, arrives at the same site.
void sim_barrier(SimSite site);
// For any other operation of a whole warp: each lane writes its part of the table, meets the others, and may
// then read all of it.
void *sim_warp_table(void);
void sim_warp_meet(SimSite site);
// Returns the value that lane `source` gave.
uint64_t sim_shuffle(SimSite site, unsigned mask, uint64_t value, unsigned source);

// While this is set, a launch finds out whether its kernel uses tensor cores, and counts it if so.
extern bool sim_probes_launches;

// Checks a launch and queues it. The arguments without their padding, if given, are searched for pointers to
// the host.
cudaError_t sim_launch(const cudaLaunchConfig_t *config, SimKernel kernel, const void *arguments,
                       size_t argument_bytes, const void *without_padding);

#ifdef __cplusplus
}
#endif
