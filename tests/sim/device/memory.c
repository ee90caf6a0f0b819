#include "tests/sim/device/memory.h"

#include "base/memory.h"
#include "tests/sim/device/report.h"
#include "tests/sim/device/settings.h"

#include <sanitizer/asan_interface.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define POISON_FILE_BYTES (16 * MIB)
#define SHARED_FILE_BYTES (16 * MIB)
#define PRIVATE_PINNED_BYTES (256 * MIB) // the most that the rings take, which are allocated first
#define GUARD_BYTES (1 * MIB)
#define DEVICE_PAGE_BYTES (2 * MIB) // the driver rounds large allocations up to this
#define RESERVED_BYTES (1024 * GIB)
#define FREED_FLAGS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

typedef struct {
    SimSpace space;
    char *pages, *data;
    int64_t page_bytes, bytes;
} Allocation;

// Addresses come from one reservation and are never used twice, so a stale pointer always faults.
static char *reserved;
static int64_t reserved_used;
static int poison_file;
static int protection_key; // -1 where the processor has none
static Allocation *allocations;
static int64_t allocation_count;
static int64_t device_bytes, pinned_bytes;
static const char *running_work;
static struct sigaction earlier_handler;

static bool is_reserved(const void *memory) {
    return reserved && (uintptr_t)memory - (uintptr_t)reserved < (uintptr_t)RESERVED_BYTES;
}

static void explain_fault(int signal, siginfo_t *info, void *context) {
    (void)context;
    if (running_work)
        sim_stop("%s touched %p, which is outside every allocation", running_work, info->si_addr);
    if (is_reserved(info->si_addr))
        sim_stop("the host touched %p, which is device memory or outside its allocation", info->si_addr);
    sigaction(signal, &earlier_handler, NULL); // the instruction faults again, into that handler
}

static void start(void) {
    reserved = mmap(NULL, RESERVED_BYTES, PROT_NONE, FREED_FLAGS, -1, 0);
    poison_file = memfd_create("poison", MFD_CLOEXEC);
    if (reserved == MAP_FAILED || poison_file < 0)
        sim_stop("cannot reserve address space; lift ulimit -v");
    char poison[64 * KIB];
    memset(poison, SIM_POISON, sizeof poison);
    for (int64_t done = 0; done < POISON_FILE_BYTES; done += (int64_t)sizeof poison)
        if (write(poison_file, poison, sizeof poison) != sizeof poison)
            sim_stop("cannot write the poison pattern; lift ulimit -f");
    protection_key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
    struct sigaction handler = {.sa_sigaction = explain_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGSEGV, &handler, &earlier_handler);
}

// Private views of one small file: the kernel copies a page when it is first written.
static void map_poison(char *pages, int64_t bytes, int protection) {
    for (int64_t done = 0; done < bytes; done += POISON_FILE_BYTES)
        if (mmap(pages + done, min_i64(bytes - done, POISON_FILE_BYTES), protection,
                 MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, poison_file, 0) == MAP_FAILED)
            sim_stop("cannot map %ld bytes; raise vm.max_map_count", bytes);
}

// Without arithmetic nothing reads an offloaded tensor, so they all share a few pages, and a model of any
// size can be pinned.
static void map_shared(char *pages, int64_t bytes) {
    static int file = -1;
    if (file < 0 &&
        ((file = memfd_create("pinned", MFD_CLOEXEC)) < 0 || ftruncate(file, SHARED_FILE_BYTES) != 0))
        sim_stop("cannot make a file for pinned memory; lift ulimit -f");
    for (int64_t done = 0; done < bytes; done += SHARED_FILE_BYTES)
        if (mmap(pages + done, min_i64(bytes - done, SHARED_FILE_BYTES), PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0) == MAP_FAILED)
            sim_stop("cannot map %ld bytes; raise vm.max_map_count", bytes);
}

static void protect(const Allocation *allocation, int protection) {
    if (pkey_mprotect(allocation->pages, allocation->page_bytes, protection, protection_key) != 0)
        sim_stop("cannot change the protection of %ld bytes", allocation->bytes);
}

static int64_t charged_bytes(int64_t bytes) {
    return round_up(bytes, bytes > DEVICE_PAGE_BYTES / 2 ? DEVICE_PAGE_BYTES : SIM_ALIGNMENT);
}

int64_t sim_memory_free_bytes(void) {
    return sim_settings()->card->total_mib * MIB - sim_settings()->held_bytes - device_bytes;
}

bool sim_memory_charge(int64_t bytes) {
    if (bytes > sim_memory_free_bytes())
        return false;
    device_bytes += bytes;
    sim_counts.peak_device_bytes = max_i64(sim_counts.peak_device_bytes, device_bytes);
    return true;
}

void *sim_memory_allocate(SimSpace space, int64_t bytes) {
    if (!reserved)
        start();
    if (bytes < 0 || bytes > RESERVED_BYTES / 2)
        return NULL;
    if (space == SPACE_DEVICE && !sim_memory_charge(charged_bytes(bytes)))
        return NULL;
    if (space == SPACE_PINNED) {
        pinned_bytes += bytes;
        sim_counts.peak_pinned_bytes = max_i64(sim_counts.peak_pinned_bytes, pinned_bytes);
    }
    Allocation new = {.space = space, .pages = reserved + reserved_used + GUARD_BYTES, .bytes = bytes};
    new.page_bytes = round_up(bytes, getpagesize());
    new.data = new.pages + new.page_bytes - round_up(bytes, SIM_ALIGNMENT);
    reserved_used += GUARD_BYTES + new.page_bytes;
    if (reserved_used + GUARD_BYTES > RESERVED_BYTES)
        sim_stop("more than %ld GiB were allocated over the life of the process", RESERVED_BYTES / GIB);
    if (space == SPACE_PINNED && !sim_settings()->arithmetic && pinned_bytes > PRIVATE_PINNED_BYTES) {
        map_shared(new.pages, new.page_bytes);
    } else if (space == SPACE_PINNED) {
        map_poison(new.pages, new.page_bytes, PROT_READ | PROT_WRITE);
    } else if (sim_settings()->arithmetic) {
        map_poison(new.pages, new.page_bytes, PROT_NONE);
        if (protection_key >= 0)
            protect(&new, PROT_READ | PROT_WRITE);
    }
    // Alignment leaves a little room on each side, which only the sanitizer can watch.
    ASAN_POISON_MEMORY_REGION(new.pages, new.data - new.pages);
    ASAN_POISON_MEMORY_REGION(new.data + bytes, round_up(bytes, SIM_ALIGNMENT) - bytes);
    APPEND(allocations, allocation_count, new);
    sim_counts.allocations++;
    return new.data;
}

bool sim_memory_release(SimSpace space, void *memory) {
    for (int64_t i = 0; i < allocation_count; i++) {
        Allocation old = allocations[i];
        if (old.data != memory || old.space != space)
            continue;
        if (mmap(old.pages, old.page_bytes, PROT_NONE, FREED_FLAGS | MAP_FIXED, -1, 0) == MAP_FAILED)
            sim_stop("cannot unmap %ld bytes", old.bytes);
        if (space == SPACE_DEVICE)
            device_bytes -= charged_bytes(old.bytes);
        else
            pinned_bytes -= old.bytes;
        allocations[i] = allocations[--allocation_count];
        return true;
    }
    return false;
}

SimSpace sim_memory_space(const void *memory, int64_t bytes) {
    if (!is_reserved(memory))
        return SPACE_PAGEABLE;
    for (int64_t i = 0; i < allocation_count; i++) {
        int64_t offset = (const char *)memory - allocations[i].data;
        if (offset >= 0 && bytes >= 0 && bytes <= allocations[i].bytes - offset)
            return allocations[i].space;
    }
    return SPACE_INVALID;
}

void sim_memory_require(const char *call, const char *operand, const void *memory, int64_t bytes) {
    SimSpace space = sim_memory_space(memory, bytes);
    if (space != SPACE_DEVICE)
        sim_stop("%s: %s (%ld bytes at %p) is %s", call, operand, bytes, memory,
                 space == SPACE_INVALID ? "not within one live allocation" : "host memory");
}

void sim_memory_open_for(const char *work) {
    bool changes = !work != !running_work;
    running_work = work;
    if (!changes || !reserved)
        return;
    if (protection_key >= 0) {
        pkey_set(protection_key, work ? 0 : PKEY_DISABLE_ACCESS);
        return;
    }
    for (int64_t i = 0; i < allocation_count; i++)
        if (allocations[i].space == SPACE_DEVICE)
            protect(&allocations[i], work ? PROT_READ | PROT_WRITE : PROT_NONE);
}

void sim_memory_open_for_probe(void) {
    sim_memory_open_for("a kernel");
    for (int64_t i = 0; i < allocation_count; i++)
        if (allocations[i].space == SPACE_DEVICE)
            protect(&allocations[i], PROT_READ | PROT_WRITE);
}
