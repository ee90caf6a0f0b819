#include "engine/plan/eviction.h"

#include "base/memory.h"
#include "engine/plan/placement.h"

// Steps of the golden ratio spread any number of concessions evenly over the model, so that each copy has the
// work on resident weights to hide behind.
static int by_spread(const void *left, const void *right) {
    uint32_t a = (uint32_t)((const Concession *)left)->holding * 0x9e3779b9u,
             b = (uint32_t)((const Concession *)right)->holding * 0x9e3779b9u;
    return (a > b) - (a < b);
}

static void list_concessions(Residency *r, StateKind state, bool shards) {
    int first = r->count;
    for (int i = 0; i < r->holdings->count; i++) {
        const Holding *holding = &r->holdings->items[i];
        if (holding->state == state && holding->is_movable && (!shards || holding->owner != EVERY_RANK))
            r->order[r->count++] = (Concession){i, shards};
    }
    qsort(r->order + first, (size_t)(r->count - first), sizeof(Concession), by_spread);
}

Residency residency_create(Holdings *holdings, const WeightStore *store, int ranks) {
    // By what a byte costs off the device: frozen weights never travel back, the optimizer's own states
    // travel once a step, and the last two in every pass.
    static const StateKind leaving[] = {STATE_FROZEN, STATE_AVERAGE, STATE_MOMENT1, STATE_MOMENT2,
                                        STATE_AUX,    STATE_MASTER,  STATE_WORKING, STATE_GRADIENT};
    Residency r = {holdings, store, ranks, .order = NEW(Concession, 2 * (int64_t)holdings->count)};
    list_concessions(&r, STATE_WORKING, true);
    for (int i = 0; i < COUNT_OF(leaving); i++)
        list_concessions(&r, leaving[i], false);
    return r;
}

void residency_release(Residency *r) {
    free(r->order);
    *r = (Residency){0};
}

static void set_concession(const Residency *r, Concession concession, bool made) {
    Holding *holding = &r->holdings->items[concession.holding];
    if (concession.shards)
        holding->is_sharded = made;
    else
        holding->home = made ? holdings_other_home(r->holdings, r->store, concession.holding) : HOME_DEVICE;
}

void residency_concede(Residency *r, int count) {
    while (r->made < count)
        set_concession(r, r->order[r->made++], true);
    while (r->made > count)
        set_concession(r, r->order[--r->made], false);
}

int64_t residency_bytes(const Residency *r, Home home) {
    int64_t everywhere = 0, most = 0, *owned = NEW(int64_t, r->ranks);
    for (const Holding *h = r->holdings->items; h < r->holdings->items + r->holdings->count; h++) {
        int64_t bytes = h->home == home ? round_up(h->bytes, ARENA_ALIGNMENT) : 0;
        if (h->is_sharded)
            most = max_i64(most, owned[h->owner] += bytes);
        else
            everywhere += bytes;
    }
    free(owned);
    return everywhere + most;
}

static void place_range(const Residency *r, int first, int end, int rank, int64_t *ends) {
    for (Holding *h = r->holdings->items + first; h < r->holdings->items + end; h++) {
        bool is_here = holding_is_kept_by(h, rank) && (h->home == HOME_DEVICE || h->home == HOME_SPILL);
        h->offset = is_here ? ends[h->home] : NOT_HERE;
        ends[h->home] += is_here ? round_up(h->bytes, ARENA_ALIGNMENT) : 0;
    }
}

int64_t residency_place(const Residency *r, int rank, int64_t first_offset) {
    int64_t ends[HOME_NONE + 1] = {[HOME_DEVICE] = first_offset};
    place_range(r, r->holdings->first_of[0], r->holdings->count, rank, ends);
    int64_t end_of_states = ends[HOME_DEVICE];
    place_range(r, 0, r->holdings->first_of[0], rank, ends);
    return ends[HOME_DEVICE] - end_of_states;
}
