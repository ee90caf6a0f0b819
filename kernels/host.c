#include "kernels/host.h"

#include "base/memory.h"
#include "base/system.h"
#include "kernels/link_check.h"
#include "ranks/ranks.h"

#include <errno.h>
#include <omp.h>
#include <stdio.h>
#include <sys/mman.h>

// A mapping starts with its own size.
enum { HEADER_BYTES = 256 };

static bool allocate(Device *device, int64_t bytes, void **memory, Error *error) {
    (void)device;
    size_t size = (size_t)bytes + HEADER_BYTES;
    char *mapping =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED)
        return fail(error, "cannot map %lld MiB of memory: %s; lower --memory-budget or raise `ulimit -v`",
                    (long long)divide_up(bytes, MIB), strerror(errno));
    (void)madvise(mapping, size, MADV_HUGEPAGE); // only a hint
    memcpy(mapping, &size, sizeof size);
    *memory = mapping + HEADER_BYTES;
    return true;
}

static void release(Device *device, void *memory) {
    (void)device;
    if (!memory)
        return;
    char *mapping = (char *)memory - HEADER_BYTES;
    size_t size;
    memcpy(&size, mapping, sizeof size);
    munmap(mapping, size);
}

// The latest exchange (ranks/ranks.h) on each stream. A process has one queue of them.
static int64_t queued[STREAM_COUNT];

struct DeviceEvent {
    int64_t exchange;
};

static bool copy(Device *device, Stream stream, void *to, const void *from, int64_t bytes, Error *error) {
    (void)device;
    if (!ranks_wait(queued[stream], error))
        return false;
    if (bytes > 0)
        memcpy(to, from, (size_t)bytes);
    return true;
}

static bool connect_ranks(Device *device, const OtherRanks *others, Error *error) {
    return link_check(device, others->advice, error);
}

// Asynchronous: the exchange runs on another thread, and a copy, an event or synchronize waits for it.
static bool collective(Device *device, Stream stream, const Collective *call, Error *error) {
    (void)device, (void)error;
    static const ExchangeKind kinds[] = {[COLLECTIVE_SUM_ALL] = EXCHANGE_SUM_ALL,
                                         [COLLECTIVE_SUM_TO_ROOT] = EXCHANGE_SUM_TO_ROOT,
                                         [COLLECTIVE_BROADCAST] = EXCHANGE_BROADCAST};
    queued[stream] =
        ranks_post((Exchange){kinds[call->kind], call->data, call->type, call->count, call->root});
    return true;
}

static bool event_create(Device *device, DeviceEvent **event, Error *error) {
    (void)device, (void)error;
    *event = NEW(DeviceEvent, 1);
    return true;
}

static void event_destroy(Device *device, DeviceEvent *event) {
    (void)device;
    free(event);
}

static bool event_record(Device *device, DeviceEvent *event, Stream stream, Error *error) {
    (void)device, (void)error;
    event->exchange = queued[stream];
    return true;
}

static bool host_wait(Device *device, DeviceEvent *event, Error *error) {
    (void)device;
    return ranks_wait(event->exchange, error);
}

static bool stream_wait(Device *device, Stream stream, DeviceEvent *event, Error *error) {
    (void)stream;
    return host_wait(device, event, error);
}

static bool synchronize(Device *device, Error *error) {
    (void)device;
    for (Stream stream = 0; stream < STREAM_COUNT; stream++)
        if (!ranks_wait(queued[stream], error))
            return false;
    return true;
}

static void close_device(Device *device) {
    free(device);
}

const DeviceApi host_api = {
    .allocate = allocate,
    .release = release,
    .allocate_pinned = allocate,
    .release_pinned = release,
    .upload = copy,
    .download = copy,
    .connect = connect_ranks,
    .collective = collective,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .stream_wait = stream_wait,
    .host_wait = host_wait,
    .synchronize = synchronize,
    .close = close_device,
};

static void read_processor_name(char *name, size_t size) {
    (void)snprintf(name, size, "CPU");
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (!file)
        return;
    char line[256];
    while (fgets(line, sizeof line, file)) {
        const char *colon = strstr(line, ": ");
        if (colon && strncmp(line, "model name", strlen("model name")) == 0) {
            (void)snprintf(name, size, "%.*s", (int)strcspn(colon + 2, "\n"), colon + 2);
            break;
        }
    }
    (void)fclose(file);
}

int host_threads(int threads) {
    int cores = ranks_place()->cores ? ranks_place()->cores : system_cores();
    return threads > 0 ? threads : (int)min_i64(cores, omp_get_max_threads());
}

DeviceInfo host_describe(DeviceKind kind, int threads) {
    DeviceInfo info = {.kind = kind, .ranks = 1, .threads = host_threads(threads), .has_bf16 = true};
    read_processor_name(info.name, sizeof info.name);
    return info;
}
