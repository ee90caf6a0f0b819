#include "kernels/host.h"

#include "base/memory.h"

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

static bool copy(Device *device, Stream stream, void *to, const void *from, int64_t bytes, Error *error) {
    (void)device, (void)stream, (void)error;
    if (bytes > 0)
        memcpy(to, from, (size_t)bytes);
    return true;
}

static bool event_create(Device *device, DeviceEvent **event, Error *error) {
    (void)error;
    *event = (DeviceEvent *)device; // any handle but NULL
    return true;
}

static void event_destroy(Device *device, DeviceEvent *event) {
    (void)device, (void)event;
}

static bool event_record(Device *device, DeviceEvent *event, Stream stream, Error *error) {
    (void)device, (void)event, (void)stream, (void)error;
    return true;
}

static bool stream_wait(Device *device, Stream stream, DeviceEvent *event, Error *error) {
    (void)device, (void)stream, (void)event, (void)error;
    return true;
}

static bool host_wait(Device *device, DeviceEvent *event, Error *error) {
    (void)device, (void)event, (void)error;
    return true;
}

static bool synchronize(Device *device, Error *error) {
    (void)device, (void)error;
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
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .stream_wait = stream_wait,
    .host_wait = host_wait,
    .synchronize = synchronize,
    .close = close_device,
};

// The first line that starts with `prefix`, without its newline.
static bool find_line(const char *path, const char *prefix, char *line, int size) {
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool found = false;
    while (!found && fgets(line, size, file))
        found = strncmp(line, prefix, strlen(prefix)) == 0;
    (void)fclose(file);
    if (found)
        line[strcspn(line, "\n")] = '\0';
    return found;
}

// A rented container often shows all of its host's cores and may use a few. More threads are throttled.
static int usable_cores(void) {
    int cores = omp_get_max_threads();
    char line[64], *rest = line;
    long long quota = 0, period = 0;
    if (find_line("/sys/fs/cgroup/cpu.max", "", line, sizeof line)) {
        quota = strtoll(line, &rest, 10);
        period = strtoll(rest, NULL, 10);
    } else if (find_line("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "", line, sizeof line)) {
        quota = strtoll(line, NULL, 10);
        if (find_line("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "", line, sizeof line))
            period = strtoll(line, NULL, 10);
    }
    return quota > 0 && period > 0 ? (int)min_i64(cores, divide_up(quota, period)) : cores;
}

DeviceInfo host_describe(DeviceKind kind, int threads) {
    DeviceInfo info = {.kind = kind, .threads = threads > 0 ? threads : usable_cores(), .has_bf16 = true};
    char line[256];
    const char *name =
        find_line("/proc/cpuinfo", "model name", line, sizeof line) ? strstr(line, ": ") : NULL;
    (void)snprintf(info.name, sizeof info.name, "%.64s", name ? name + 2 : "CPU");
    return info;
}
