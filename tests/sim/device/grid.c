#include "tests/sim/device/grid.h"

#include "base/memory.h"
#include "tests/sim/device/fiber.h"
#include "tests/sim/device/report.h"
#include "tests/sim/device/settings.h"
#include "tests/sim/device/shared_memory.h"

#include <string.h>

typedef enum { STOP_RETURN, STOP_BARRIER, STOP_SHUFFLE } StopKind;

typedef struct {
    StopKind kind;
    SimSite site;
} Stop;

SimPlace sim_place;

// Threads are numbered here by their turn, which is their index or its mirror image.
static struct {
    SimKernel kernel;
    const void *arguments;
    unsigned threads, turn;
    bool reverse, ignores_barriers;
    Stop warp_stop, block_stop; // where the first lane of this warp, and the first warp, stopped
    SimSite skipped_barrier;
    // Two sets: the first lane reaches the next shuffle before the last has read this one.
    uint64_t shuffled[2][SIM_WARP_TABLE_BYTES / sizeof(uint64_t)];
    unsigned shuffle_set;
    SimFiber *suspended[SIM_MAX_BLOCK_THREADS]; // NULL for a thread that has not started
} block;

// A fiber whose thread returns goes on with the next thread, so a kernel that never waits never switches.
static SimFiber *idle_fibers[SIM_MAX_BLOCK_THREADS];
static int idle_count;
static SimFiber *running;

static void run_threads(void);

static SimFiber *take_idle_fiber(void) {
    return idle_count ? idle_fibers[--idle_count] : sim_fiber_create(run_threads);
}

static void switch_to(SimFiber *fiber) {
    SimFiber *from = running;
    running = fiber;
    if (from != fiber)
        sim_fiber_switch(from, fiber);
}

static void give_turn(unsigned turn) {
    block.turn = turn;
    sim_place.thread.x = block.reverse ? block.threads - 1 - turn : turn;
}

static char *describe(Stop stop) {
    if (stop.kind == STOP_RETURN)
        return string_format("returned");
    return string_format("reached the %s at %s:%d", stop.kind == STOP_BARRIER ? "barrier" : "shuffle",
                         stop.site.file, stop.site.line);
}

static inline void require_same_stop(Stop stop, Stop others, const char *group) {
    if (stop.kind != others.kind || stop.site.line != others.site.line || stop.site.file != others.site.file)
        sim_stop("divergence: thread %u of block %u %s, but others of its %s %s", sim_place.thread.x,
                 sim_place.block.x, describe(stop), group, describe(others));
}

// Notes where the running thread stopped, and gives the turn to the next. False when the block is done.
static inline bool pass_turn(Stop stop) {
    unsigned lane = block.turn % SIM_WARP_SIZE, next = block.turn + 1;
    if (lane == 0)
        block.warp_stop = stop;
    require_same_stop(stop, block.warp_stop, "warp");
    if (lane == SIM_WARP_SIZE - 1 && stop.kind == STOP_SHUFFLE) {
        block.shuffle_set ^= 1;
        next -= SIM_WARP_SIZE;
    } else if (lane == SIM_WARP_SIZE - 1) {
        if (next == SIM_WARP_SIZE)
            block.block_stop = stop;
        require_same_stop(stop, block.block_stop, "block");
        if (next == block.threads && stop.kind == STOP_RETURN)
            return false;
        next %= block.threads;
    }
    give_turn(next);
    return true;
}

static void run_threads(void) {
    for (;;) {
        block.kernel.call(block.kernel.function, block.arguments);
        block.suspended[block.turn] = NULL;
        SimFiber *next = pass_turn((Stop){STOP_RETURN, {0}}) ? block.suspended[block.turn] : sim_fiber_host();
        if (next) {
            idle_fibers[idle_count++] = running;
            switch_to(next);
        }
    }
}

static inline void suspend(Stop stop) {
    block.suspended[block.turn] = running;
    pass_turn(stop);
    switch_to(block.suspended[block.turn] ? block.suspended[block.turn] : take_idle_fiber());
}

void sim_barrier(SimSite site) {
    bool skipped = site.line == block.skipped_barrier.line && strstr(site.file, block.skipped_barrier.file);
    if (!skipped && !block.ignores_barriers)
        suspend((Stop){STOP_BARRIER, site});
}

void *sim_warp_table(void) {
    return block.shuffled[block.shuffle_set];
}

void sim_warp_meet(SimSite site) {
    suspend((Stop){STOP_SHUFFLE, site});
}

uint64_t sim_shuffle(SimSite site, unsigned mask, uint64_t value, unsigned source) {
    if (mask != UINT32_MAX)
        sim_stop("the shuffle at %s:%d has mask %#x; only whole warps are simulated", site.file, site.line,
                 mask);
    uint64_t *values = sim_warp_table();
    values[sim_place.thread.x % SIM_WARP_SIZE] = value;
    sim_warp_meet(site);
    return values[source];
}

static SimSite parse_site(const char *text) {
    const char *colon = strrchr(text, ':');
    int line = colon ? (int)strtol(colon + 1, NULL, 10) : 0;
    if (line <= 0)
        sim_stop("DIT_SIM_SKIP_BARRIER: '%s' is not FILE:LINE", text);
    return (SimSite){string_format("%.*s", (int)(colon - text), text), line};
}

void sim_grid_run(SimKernel kernel, const void *arguments, uint3 grid_size, unsigned block_threads) {
    const SimSettings *settings = sim_settings();
    if (settings->skipped_barrier && !block.skipped_barrier.file)
        block.skipped_barrier = parse_site(settings->skipped_barrier);
    block.kernel = kernel;
    block.arguments = arguments;
    block.threads = block_threads;
    block.reverse = settings->reverse_threads;
    block.ignores_barriers = sim_fault(FAULT_WRONG_KERNEL);
    sim_place = (SimPlace){.block_size = {block_threads, 1, 1}, .grid_size = grid_size};
    running = sim_fiber_host();
    uint64_t count = (uint64_t)grid_size.x * grid_size.y * grid_size.z;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t index = block.reverse ? count - 1 - i : i, row = index / grid_size.x;
        sim_place.block = (uint3){index % grid_size.x, row % grid_size.y, row / grid_size.y};
        sim_shared_start_block(kernel.shared_bytes);
        give_turn(0);
        switch_to(take_idle_fiber());
    }
}
