#include "engine/plan/eviction.h"

#include "base/memory.h"

#include <math.h>

// Sorting by a golden-ratio hash of the index spreads any number of evictions evenly over the model, so that
// each copy can overlap with work on resident weights.
static int by_spread(const void *left, const void *right) {
    uint32_t a = (uint32_t)((const Eviction *)left)->tensor * 0x9e3779b9u,
             b = (uint32_t)((const Eviction *)right)->tensor * 0x9e3779b9u;
    return (a > b) - (a < b);
}

static void add_evictions(EvictionOrder *order, StateKind state, bool shards) {
    int first = order->count;
    for (int i = 0; i < order->persistent->count; i++) {
        const PersistentTensor *tensor = &order->persistent->items[i];
        if (tensor->state == state && tensor->can_evict && (!shards || tensor->owner != EVERY_RANK))
            order->items[order->count++] = (Eviction){i, shards};
    }
    qsort(order->items + first, (size_t)(order->count - first), sizeof(Eviction), by_spread);
}

typedef struct {
    Eviction eviction;
    double time; // of its first use, in blocks of mean length
    double bytes;
    double crowding; // the evicted bytes that are fetched at about that time, with half of its own
} Fetch;

// Reorders evictions so that any first part of them fetches bytes at an even rate. The same share of each
// block would overload the bus where large weights do little work, as for the text in a double-stream block.
static void spread_over_time(Eviction *items, int count, const PersistentList *list, const OpCosts *main) {
    const Graph *g = main->graph;
    AUTO_FREE double *flops_before = NEW(double, list->count);
    double flops = 1; // so that 0 stands for a weight that is not used
    for (int n = 0; n < g->node_count && !g->nodes[n].backward; n++) {
        for (int i = 0; i < OP_MAX_INPUTS; i++) {
            int index = main->persistent_of[g->nodes[n].op.in[i].buffer];
            if (index != NOT_PERSISTENT && !flops_before[index])
                flops_before[index] = flops;
        }
        flops += main->nodes[n].work.flops;
    }
    AUTO_FREE Fetch *left = NEW(Fetch, count);
    for (int i = 0; i < count; i++) {
        int index = items[i].tensor;
        double share = flops_before[index] ? flops_before[index] / flops : (double)index / list->first_of[0];
        double bytes = (double)list->items[index].bytes;
        left[i] = (Fetch){items[i], share * (double)max_i64(g->block_count, 1), bytes, bytes / 2};
    }
    while (count) {
        int best = 0;
        for (int i = 1; i < count; i++)
            best = left[i].crowding < left[best].crowding ? i : best;
        Fetch next = left[best];
        *items++ = next.eviction;
        left[best] = left[--count];
        for (int i = 0; i < count; i++)
            left[i].crowding += next.bytes / (1 + pow(left[i].time - next.time, 2));
    }
}

EvictionOrder eviction_order(PersistentList *persistent, const OpCosts *main) {
    // Sharding the working copy comes first, since it frees memory on the other ranks with no copy to the
    // host. Offloading follows, by the traffic that a byte causes: frozen weights are never written back, the
    // optimizer's states move once a step, and the working copy and the gradient move in every pass.
    // Prodigy's states are absent because its ops need each of them in one piece.
    static const StateKind offloaded[] = {STATE_EMA,    STATE_MOMENT1, STATE_MOMENT2, STATE_AUX,
                                          STATE_MASTER, STATE_WORKING, STATE_GRADIENT};
    EvictionOrder order = {persistent, .items = NEW(Eviction, 2 * (int64_t)persistent->count)};
    add_evictions(&order, STATE_WORKING, true);
    int first_frozen = order.count;
    add_evictions(&order, STATE_FROZEN, false);
    spread_over_time(order.items + first_frozen, order.count - first_frozen, persistent, main);
    for (int i = 0; i < COUNT_OF(offloaded); i++)
        add_evictions(&order, offloaded[i], false);
    return order;
}

static void set_evicted(const EvictionOrder *order, int index, bool evicted) {
    PersistentTensor *tensor = &order->persistent->items[order->items[index].tensor];
    if (order->items[index].shards)
        tensor->is_sharded = evicted;
    else
        tensor->home = evicted ? tensor->offload_home : HOME_DEVICE;
}

void evictions_apply(EvictionOrder *order, int count) {
    while (order->applied < count)
        set_evicted(order, order->applied++, true);
    while (order->applied > count)
        set_evicted(order, --order->applied, false);
}
