#include "engine/plan/eviction.h"

#include "base/memory.h"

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

EvictionOrder eviction_order(PersistentList *persistent) {
    // Sharding the working copy comes first, since it frees memory on the other ranks with no copy to the
    // host. Offloading follows, by the traffic that a byte causes: frozen weights are never written back, the
    // optimizer's states move once a step, and the working copy and the gradient move in every pass.
    // Prodigy's states are absent because its ops need each of them in one piece.
    static const StateKind offloaded[] = {STATE_FROZEN, STATE_EMA,    STATE_MOMENT1, STATE_MOMENT2,
                                          STATE_AUX,    STATE_MASTER, STATE_WORKING, STATE_GRADIENT};
    EvictionOrder order = {persistent, .items = NEW(Eviction, 2 * (int64_t)persistent->count)};
    add_evictions(&order, STATE_WORKING, true);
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
