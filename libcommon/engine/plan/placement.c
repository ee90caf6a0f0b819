#include "engine/plan/placement.h"

#include "base/memory.h"

#include <string.h>

// A fetch may run this many others ahead, while the idle memory is this many times its size. Placement needs
// the slack.
enum { IDLE_PREFETCH_COPIES = 8, IDLE_PREFETCH_ROOM = 3 };

// Fills `live`, which starts as zeros and has an entry more, with the bytes that are live at each time.
// Returns the most.
static int64_t count_live_bytes(const LiveRange *ranges, int count, int last_time, int64_t *live) {
    for (int i = 0; i < count; i++) {
        int64_t bytes = round_up(ranges[i].bytes, ARENA_ALIGNMENT);
        live[ranges[i].begin] += bytes;
        live[ranges[i].end + 1] -= bytes;
    }
    int64_t peak = live[0];
    for (int time = 1; time <= last_time; time++)
        peak = max_i64(peak, live[time] += live[time - 1]);
    return peak;
}

int64_t ranges_peak_bytes(const LiveRange *ranges, int count, int last_time) {
    AUTO_FREE int64_t *live = NEW(int64_t, last_time + 2);
    return count_live_bytes(ranges, count, last_time, live);
}

void ranges_prefetch_early(LiveRange *ranges, int count, int last_time) {
    AUTO_FREE int64_t *live = NEW(int64_t, last_time + 2);
    AUTO_FREE int *uses = NEW(int, count);
    int64_t peak = count_live_bytes(ranges, count, last_time, live);
    for (int i = 0, fetches = 0; i < count; i++) {
        LiveRange *range = &ranges[i];
        if (!range->fetch_before)
            continue;
        int earliest = fetches < IDLE_PREFETCH_COPIES ? 0 : uses[fetches - IDLE_PREFETCH_COPIES] + 1;
        while (range->begin > earliest && live[range->begin - 1] + IDLE_PREFETCH_ROOM * range->bytes <= peak)
            live[--range->begin] += range->bytes;
        uses[fetches++] = range->first_use;
    }
}

// Among equals the longest-lived go first, so that the activations kept for the backward pass stack up
// without holes.
static int largest_first(const void *left, const void *right) {
    const LiveRange *a = *(LiveRange *const *)left, *b = *(LiveRange *const *)right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    int longer = (b->end - b->begin) - (a->end - a->begin);
    return longer ? longer : (a > b) - (a < b);
}

// A compact copy of a placed range, since the search for a gap scans all of them.
typedef struct {
    int begin, end;
    int64_t bytes, offset;
} Placed;

// Greedy by size: each range takes the lowest gap that is free for all of its life.
int64_t place_ranges(LiveRange *ranges, int count) {
    AUTO_FREE LiveRange **queue = NEW(LiveRange *, count);
    for (int i = 0; i < count; i++)
        queue[i] = &ranges[i];
    qsort(queue, (size_t)count, sizeof(LiveRange *), largest_first);

    AUTO_FREE Placed *placed = NEW(Placed, count); // by offset
    int64_t total = 0;
    for (int n = 0; n < count; n++) {
        Placed next = {queue[n]->begin, queue[n]->end, round_up(queue[n]->bytes, ARENA_ALIGNMENT), 0};
        int at = 0;
        for (; at < n && placed[at].offset < next.offset + next.bytes; at++)
            if (placed[at].begin <= next.end && next.begin <= placed[at].end)
                next.offset = max_i64(next.offset, placed[at].offset + placed[at].bytes);
        while (at > 0 && placed[at - 1].offset > next.offset)
            at--;
        memmove(&placed[at + 1], &placed[at], (size_t)(n - at) * sizeof *placed);
        placed[at] = next;
        queue[n]->offset = next.offset;
        total = max_i64(total, next.offset + next.bytes);
    }
    return total;
}

int64_t persistent_bytes(const PersistentList *list, Home home, int ranks) {
    int64_t replicated = 0, largest_shard = 0;
    AUTO_FREE int64_t *shards = NEW(int64_t, ranks);
    for (const PersistentTensor *t = list->items; t < list->items + list->count; t++) {
        int64_t bytes = t->home == home ? round_up(t->bytes, ARENA_ALIGNMENT) : 0;
        if (t->is_sharded)
            largest_shard = max_i64(largest_shard, shards[t->owner] += bytes);
        else
            replicated += bytes;
    }
    return replicated + largest_shard;
}

static void stack_up(PersistentList *list, int first, int end, int rank, int64_t *ends) {
    for (PersistentTensor *t = list->items + first; t < list->items + end; t++) {
        bool is_here = rank_keeps(rank, t) && (t->home == HOME_DEVICE || t->home == HOME_SPILL);
        t->offset = is_here ? ends[t->home] : NO_OFFSET;
        ends[t->home] += is_here ? round_up(t->bytes, ARENA_ALIGNMENT) : 0;
    }
}

int64_t place_persistent(PersistentList *list, int rank, int64_t first_offset) {
    int64_t ends[HOME_NONE + 1] = {[HOME_DEVICE] = first_offset};
    stack_up(list, list->first_of[0], list->count, rank, ends);
    int64_t end_of_states = ends[HOME_DEVICE];
    stack_up(list, 0, list->first_of[0], rank, ends);
    return ends[HOME_DEVICE] - end_of_states;
}
