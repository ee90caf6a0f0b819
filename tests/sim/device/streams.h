// Streams as queues. Nothing runs until the host waits, and then only what that wait needs, so work that is
// not ordered by an event runs in the wrong order. DIT_SIM_STREAMS lets one kind of work run ahead instead.
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct SimStream SimStream;

// The point after a stream's first `position` entries. With no stream, a point that has always been reached.
typedef struct {
    SimStream *stream;
    int64_t position;
} SimPoint;

typedef struct {
    const char *name; // lives for ever
    bool is_copy;
    void (*run)(const void *arguments);
    const void *arguments; // copied when the work is queued
    size_t argument_bytes;
} SimWork;

// A blocking stream is ordered with the default stream.
cudaStream_t sim_stream_create(bool blocking);
// Its queued work still runs.
void sim_stream_destroy(SimStream *stream);
// The default stream for NULL. Stops the process for a handle that is not live, which is undefined on a GPU.
SimStream *sim_stream(cudaStream_t handle);

// With arithmetic off, kernels and library calls are dropped here.
void sim_stream_queue(SimStream *stream, SimWork work);
SimPoint sim_stream_end(SimStream *stream);
void sim_stream_wait(SimStream *stream, SimPoint point);
// Whether it has been given anything but copies.
bool sim_stream_computes(const SimStream *stream);

void sim_run_until(SimPoint point);
void sim_run_all(void);
