#include "tests/sim/device/shared_memory.h"

#include "base/memory.h"
#include "tests/sim/device/memory.h"
#include "tests/sim/device/report.h"
#include "tests/sim/device/settings.h"
#include "tests/sim/device/tensor_cores.h"

#include <string.h>
#include <sys/mman.h>

enum { COPY_BYTES = 16, ARENA_BYTES = 256 << 10, MOST_COPIES = 128 };
// With FAULT_WRONG_RING, later groups of copies bring zeros. The self-check's shapes need no more.
enum { SOUND_GROUPS = 4 };

typedef struct {
    void *to;
    const void *from; // NULL for zeros
    int group;
} Copy;

// The copies of one thread that have not landed, the oldest first.
typedef struct {
    Copy copies[MOST_COPIES];
    int count, groups;
} Queue;

static char *arena_end, *of_block;
static Queue queues[SIM_MAX_BLOCK_THREADS];
static bool queues_used;

// From the table of compute capabilities in the CUDA programming guide.
size_t sim_most_shared_bytes(void) {
    int capability = sim_settings()->card->compute_capability;
    return KIB * (capability == 75 ? 64 : capability == 80 ? 163 : capability == 90 ? 227 : 99);
}

void sim_shared_start_block(size_t bytes) {
    if (!arena_end) {
        char *arena = mmap(NULL, 2 * (size_t)ARENA_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (arena == MAP_FAILED || mprotect(arena, ARENA_BYTES, PROT_READ | PROT_WRITE) != 0)
            sim_stop("cannot map shared memory");
        arena_end = arena + ARENA_BYTES;
    }
    of_block = arena_end - round_up((int64_t)bytes, COPY_BYTES);
    memset(of_block, SIM_POISON, bytes);
    for (int thread = 0; queues_used && thread < SIM_MAX_BLOCK_THREADS; thread++)
        queues[thread].count = queues[thread].groups = 0;
    queues_used = false;
}

void *sim_shared_memory(void) {
    return of_block;
}

static void land(Copy copy) {
    if (copy.from)
        memcpy(copy.to, copy.from, COPY_BYTES);
    else
        memset(copy.to, 0, COPY_BYTES);
}

void sim_start_copy(SimSite site, void *to, const void *from, bool present) {
    if (((uintptr_t)to | (uintptr_t)from) % COPY_BYTES != 0)
        sim_stop("the cp.async at %s:%d is misaligned", site.file, site.line);
    if ((char *)to < of_block || (char *)to >= arena_end)
        sim_stop("the cp.async at %s:%d writes outside the block's shared memory", site.file, site.line);
    Queue *queue = &queues[sim_place.thread.x];
    bool lost = queue->groups >= SOUND_GROUPS && sim_fault(FAULT_WRONG_RING);
    Copy copy = {to, present && !lost ? from : NULL, queue->groups};
    if (!sim_is_after_turing()) {
        land(copy);
        return;
    }
    if (queue->count == MOST_COPIES)
        sim_stop("the cp.async at %s:%d follows %d that no wait has covered", site.file, site.line,
                 MOST_COPIES);
    memset(to, SIM_POISON, COPY_BYTES);
    queue->copies[queue->count++] = copy;
    queues_used = true;
}

void sim_commit_copies(void) {
    queues[sim_place.thread.x].groups++;
}

void sim_await_copies(int pending_groups) {
    Queue *queue = &queues[sim_place.thread.x];
    int landed = 0;
    while (landed < queue->count && queue->copies[landed].group < queue->groups - pending_groups)
        land(queue->copies[landed++]);
    queue->count -= landed;
    memmove(queue->copies, queue->copies + landed, queue->count * sizeof(Copy));
}
