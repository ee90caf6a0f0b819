#include "tests/sim/device/streams.h"

#include "base/memory.h"
#include "tests/sim/device/memory.h"
#include "tests/sim/device/report.h"
#include "tests/sim/device/settings.h"

#include <string.h>

// Work, or with no `work.run` a wait for `awaited`.
typedef struct Entry {
    struct Entry *next;
    SimPoint awaited;
    SimWork work;
    _Alignas(16) char arguments[];
} Entry;

// Never freed: events and waits refer to streams that were destroyed.
struct SimStream {
    SimStream *next;
    Entry *first, *last;
    int64_t queued, done;
    bool blocking, destroyed, computes;
};

static SimStream default_stream; // heads the list of streams

cudaStream_t sim_stream_create(bool blocking) {
    SimStream *stream = NEW(SimStream, 1);
    *stream = (SimStream){.next = default_stream.next, .blocking = blocking};
    default_stream.next = stream;
    return (cudaStream_t)stream;
}

void sim_stream_destroy(SimStream *stream) {
    stream->destroyed = true;
}

SimStream *sim_stream(cudaStream_t handle) {
    if (!handle)
        return &default_stream;
    for (SimStream *stream = default_stream.next; stream; stream = stream->next)
        if (stream == (SimStream *)handle && !stream->destroyed)
            return stream;
    sim_stop("%p is not a live stream", (void *)handle);
}

bool sim_stream_computes(const SimStream *stream) {
    return stream->computes;
}

static bool is_reached(SimPoint point) {
    return !point.stream || point.stream->done >= point.position;
}

static Entry *append_entry(SimStream *stream, size_t argument_bytes) {
    Entry *entry = memory_new(1, sizeof(Entry) + argument_bytes);
    *(stream->first ? &stream->last->next : &stream->first) = entry;
    stream->last = entry;
    stream->queued++;
    return entry;
}

void sim_stream_wait(SimStream *stream, SimPoint point) {
    if (!is_reached(point))
        append_entry(stream, 0)->awaited = point;
}

SimPoint sim_stream_end(SimStream *stream) {
    for (SimStream *other = &default_stream; other; other = other->next)
        if ((stream == &default_stream && other->blocking) || (stream->blocking && other == &default_stream))
            sim_stream_wait(stream, (SimPoint){other, other->queued});
    return (SimPoint){stream, stream->queued};
}

void sim_stream_queue(SimStream *stream, SimWork work) {
    stream->computes |= !work.is_copy;
    if (!work.is_copy && !sim_settings()->arithmetic)
        return;
    sim_stream_end(stream);
    Entry *entry = append_entry(stream, work.argument_bytes);
    entry->work = work;
    memcpy(entry->arguments, work.arguments, work.argument_bytes);
}

static bool can_run(const SimStream *stream) {
    return stream->first && is_reached(stream->first->awaited);
}

static void run_first_entry(SimStream *stream) {
    Entry *entry = stream->first;
    if (entry->work.run) {
        if (sim_settings()->arithmetic)
            sim_memory_open_for(entry->work.name);
        entry->work.run(entry->arguments);
    }
    stream->first = entry->next;
    stream->done++;
    free(entry);
}

static SimStream *favoured_stream(void) {
    SimStreamOrder order = sim_settings()->stream_order;
    for (SimStream *stream = &default_stream; stream && order != ORDER_LATE; stream = stream->next)
        if (can_run(stream) && stream->computes == (order == ORDER_KERNELS_FIRST))
            return stream;
    return NULL;
}

// A wait is for entries queued before it, so the chain has no cycle.
static SimStream *needed_stream(SimStream *stream) {
    while (!can_run(stream))
        stream = stream->first->awaited.stream;
    return stream;
}

void sim_run_until(SimPoint point) {
    while (!is_reached(point)) {
        SimStream *favoured = favoured_stream();
        run_first_entry(favoured ? favoured : needed_stream(point.stream));
    }
    sim_memory_open_for(NULL);
}

void sim_run_all(void) {
    // Copies go last, unless something waits for them.
    for (int computes = 1; computes >= 0; computes--)
        for (SimStream *stream = &default_stream; stream; stream = stream->next)
            if (stream->computes == computes)
                sim_run_until((SimPoint){stream, stream->queued});
}
