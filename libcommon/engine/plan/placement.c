#include "engine/plan/placement.h"

#include "base/memory.h"

#include <string.h>

// Among equals the longest-lived go first, so that what the backward pass keeps stacks up without holes.
static int largest_first(const void *left, const void *right) {
    const Lifetime *a = *(Lifetime *const *)left, *b = *(Lifetime *const *)right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    int longer = (b->last - b->first) - (a->last - a->first);
    return longer ? longer : (a > b) - (a < b);
}

int64_t place_lifetimes(Lifetime *lifetimes, int count) {
    Lifetime **queue = NEW(Lifetime *, count);
    for (int i = 0; i < count; i++)
        queue[i] = &lifetimes[i];
    qsort(queue, (size_t)count, sizeof(Lifetime *), largest_first);

    Lifetime *placed = NEW(Lifetime, count); // by offset
    int64_t total = 0;
    for (int n = 0; n < count; n++) {
        Lifetime next = *queue[n];
        next.bytes = round_up(next.bytes, ARENA_ALIGNMENT);
        next.offset = 0;
        int at = 0;
        for (; at < n && placed[at].offset < next.offset + next.bytes; at++)
            if (placed[at].first <= next.last && next.first <= placed[at].last)
                next.offset = max_i64(next.offset, placed[at].offset + placed[at].bytes);
        while (at > 0 && placed[at - 1].offset > next.offset)
            at--;
        memmove(&placed[at + 1], &placed[at], (size_t)(n - at) * sizeof *placed);
        placed[at] = next;
        queue[n]->offset = next.offset;
        total = max_i64(total, next.offset + next.bytes);
    }
    free(placed);
    free(queue);
    return total;
}

int64_t lifetimes_peak(const Lifetime *lifetimes, int count) {
    int end = 0;
    for (int i = 0; i < count; i++)
        end = (int)max_i64(end, lifetimes[i].last + 1);
    int64_t *changes = NEW(int64_t, end + 1), alive = 0, peak = 0;
    for (const Lifetime *life = lifetimes; life < lifetimes + count; life++) {
        changes[life->first] += round_up(life->bytes, ARENA_ALIGNMENT);
        changes[life->last + 1] -= round_up(life->bytes, ARENA_ALIGNMENT);
    }
    for (int time = 0; time < end; time++)
        peak = max_i64(peak, alive += changes[time]);
    free(changes);
    return peak;
}
