#include "train/rank_split.h"

#include "base/memory.h"

int64_t micro_batch_size(const Dataset *d, int64_t available) {
    if (available >= d->micro_batch)
        return d->micro_batch;
    int64_t size = 1;
    while (2 * size <= available)
        size *= 2;
    return size;
}

int64_t share_samples(const Dataset *d) {
    return d->order.step_samples / d->recipe->ranks;
}

static int64_t count_alike(const Dataset *d, Order *order, int64_t position, int64_t most) {
    int bucket = d->items[order_at(order, position)].bucket;
    int64_t count = 1;
    while (count < most && d->items[order_at(order, position + count)].bucket == bucket)
        count++;
    return count;
}

PassShare share_next_pass(const Share *share, const Dataset *d, Order *order, ShareCursor *cursor) {
    int64_t takers = share->in_lockstep ? d->recipe->ranks : 1, pool = takers * share_samples(d);
    int64_t position = share->first_position + cursor->step * d->order.step_samples +
                       (share->in_lockstep ? 0 : share->rank * pool) + cursor->dealt;
    int64_t alike = count_alike(d, order, position, min_i64(pool - cursor->dealt, takers * d->micro_batch));
    // In lockstep every pass exchanges the whole gradient, so one that is partly filled costs less than two.
    int64_t size = micro_batch_size(d, share->in_lockstep ? 2 * divide_up(alike, takers) - 1 : alike);
    int64_t taken = min_i64(alike, takers * size), before = share->in_lockstep ? share->rank * size : 0;
    cursor->dealt = (cursor->dealt + taken) % pool;
    cursor->step += cursor->dealt == 0;
    return (PassShare){size, position + before, max_i64(0, min_i64(size, taken - before)), position,
                       cursor->dealt == 0};
}

// The same whichever step a run resumed at. It is not 0 if the step's size has changed.
static int64_t step_offset(const Share *share, const Dataset *d) {
    return share->first_position % d->order.step_samples;
}

int64_t share_number(const Share *share, const Dataset *d, int64_t position) {
    int64_t offset = step_offset(share, d), step = (position - offset) / d->order.step_samples;
    return position - step * d->order.step_samples + (step - share->rank) * share_samples(d);
}

int64_t share_position(const Share *share, const Dataset *d, int64_t number) {
    int64_t step = max_i64(0, number - step_offset(share, d)) / share_samples(d);
    return number + step * d->order.step_samples - (step - share->rank) * share_samples(d);
}
