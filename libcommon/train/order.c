#include "train/order.h"

#include "base/memory.h"
#include "base/random.h"

int64_t order_epoch_length(const OrderSpec *spec) {
    int64_t length = 0;
    for (int64_t i = 0; i < spec->item_count; i++)
        length += spec->items[i].repeats;
    return length;
}

int64_t order_host_bytes(const OrderSpec *spec) {
    return 3 * order_epoch_length(spec) * (int64_t)sizeof(int64_t);
}

Order order_create(OrderSpec spec) {
    return (Order){spec, order_epoch_length(&spec), .epoch = -1};
}

void order_release(Order *order) {
    free(order->sequence);
    *order = (Order){0};
}

// The epoch's items, bucket by bucket and shuffled within each. Bucket b is [starts[b], starts[b + 1]).
static int64_t *shuffle_buckets(const Order *order, Random *random, int64_t *starts) {
    const OrderSpec *spec = &order->spec;
    for (int64_t i = 0; i < spec->item_count; i++)
        starts[spec->items[i].bucket] += spec->items[i].repeats;
    for (int b = 1; b <= spec->bucket_count; b++)
        starts[b] += starts[b - 1];
    int64_t *grouped = NEW(int64_t, order->epoch_length);
    for (int64_t i = 0; i < spec->item_count; i++)
        for (int n = 0; n < spec->items[i].repeats; n++)
            grouped[--starts[spec->items[i].bucket]] = i;
    for (int b = 0; b < spec->bucket_count; b++)
        random_shuffle(random, grouped + starts[b], starts[b + 1] - starts[b]);
    return grouped;
}

// An epoch is its one-bucket steps in random order, followed by each bucket's leftovers. The list is rotated
// so that its end fills the step that the previous epoch left open, which keeps the one-bucket steps aligned.
static void shuffle_epoch(Order *order) {
    const OrderSpec *spec = &order->spec;
    int64_t length = order->epoch_length, step = spec->step_samples;
    Random random = random_stream(spec->seed, RANDOM_ORDER, (uint64_t)order->epoch);
    AUTO_FREE int64_t *starts = NEW(int64_t, spec->bucket_count + 1),
                      *grouped = shuffle_buckets(order, &random, starts);
    AUTO_FREE int64_t *whole_steps = NEW(int64_t, length / step), *buckets = NEW(int64_t, spec->bucket_count);
    int64_t whole_count = 0;
    for (int b = 0; b < spec->bucket_count; b++) {
        buckets[b] = b;
        for (int64_t at = starts[b]; at + step <= starts[b + 1]; at += step)
            whole_steps[whole_count++] = at;
    }
    random_shuffle(&random, whole_steps, whole_count);
    random_shuffle(&random, buckets, spec->bucket_count);

    int64_t next = (step - order->epoch * length % step) % step;
    for (int64_t i = 0; i < whole_count * step; i++)
        order->sequence[next++ % length] = grouped[whole_steps[i / step] + i % step];
    for (int i = 0; i < spec->bucket_count; i++) {
        int64_t first = starts[buckets[i]], end = starts[buckets[i] + 1];
        for (int64_t at = end - (end - first) % step; at < end; at++)
            order->sequence[next++ % length] = grouped[at];
    }
}

int64_t order_at(Order *order, int64_t position) {
    if (!order->sequence)
        order->sequence = NEW(int64_t, order->epoch_length);
    if (position / order->epoch_length != order->epoch) {
        order->epoch = position / order->epoch_length;
        shuffle_epoch(order);
    }
    return order->sequence[position % order->epoch_length];
}
