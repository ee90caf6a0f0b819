// The CUDA runtime's streams and events.
#include "base/memory.h"
#include "tests/sim/device/report.h"
#include "tests/sim/device/settings.h"
#include "tests/sim/device/streams.h"
#include "tests/sim/libraries/context.h"

// A destroyed event is kept on a list, so that a later use is seen.
struct CUevent_st {
    SimPoint recorded;
    bool destroyed;
    struct CUevent_st *next_destroyed;
};

static cudaEvent_t destroyed_events;

static cudaEvent_t live(const char *call, cudaEvent_t event) {
    if (!event || event->destroyed)
        sim_stop("%s: %p is not a live event", call, (void *)event);
    return event;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
    if (flags & ~cudaStreamNonBlocking)
        return sim_refuse(cudaErrorInvalidValue, "%s: flags %#x", __func__, flags);
    cudaError_t result = sim_context();
    if (result == cudaSuccess)
        *pStream = sim_stream_create(flags == cudaStreamDefault);
    return result;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    if (!stream)
        return sim_refuse(cudaErrorInvalidResourceHandle, "%s: the default stream", __func__);
    sim_stream_destroy(sim_stream(stream));
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    sim_counts.host_waits++;
    sim_run_until(sim_stream_end(sim_stream(stream)));
    return sim_context();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    if (flags & ~(cudaEventBlockingSync | cudaEventDisableTiming))
        return sim_refuse(cudaErrorInvalidValue, "%s: flags %#x", __func__, flags);
    cudaError_t result = sim_context();
    if (result == cudaSuccess)
        *event = NEW(struct CUevent_st, 1);
    return result;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    live(__func__, event)->destroyed = true;
    event->next_destroyed = destroyed_events;
    destroyed_events = event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    live(__func__, event)->recorded = sim_stream_end(sim_stream(stream));
    return cudaSuccess;
}

// Simulated work takes no time, so a choice between two timed ways is always the same.
cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    if (!live(__func__, start)->recorded.stream || !live(__func__, end)->recorded.stream)
        return sim_refuse(cudaErrorInvalidResourceHandle, "%s: an event was never recorded", __func__);
    *ms = 0;
    return cudaSuccess;
}

static bool follows_kernels(SimPoint point) {
    return point.stream && sim_stream_computes(point.stream);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    if (flags != cudaEventWaitDefault)
        return sim_refuse(cudaErrorInvalidValue, "%s: flags %#x", __func__, flags);
    SimPoint point = live(__func__, event)->recorded;
    sim_counts.stream_waits++;
    if (!sim_fault(follows_kernels(point) ? FAULT_SKIP_WAITS_FOR_KERNELS : FAULT_SKIP_WAITS_FOR_COPIES))
        sim_stream_wait(sim_stream(stream), point);
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    SimPoint point = live(__func__, event)->recorded;
    sim_counts.host_waits++;
    if (!sim_fault(follows_kernels(point) ? FAULT_SKIP_HOST_WAITS_FOR_KERNELS
                                          : FAULT_SKIP_HOST_WAITS_FOR_COPIES))
        sim_run_until(point);
    return cudaSuccess;
}
