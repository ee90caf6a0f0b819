#include "base/memory.h"
#include "base/random.h"
#include "train/order.h"

#include "tests/unit/support.h"

enum { MAX_ITEMS = 40, MAX_BUCKETS = 4, EPOCHS = 5 };

static OrderSpec random_spec(uint64_t seed, OrderItem *items) {
    Random random = random_stream(seed, RANDOM_BENCHMARK, 0);
    OrderSpec spec = {items, .seed = seed};
    spec.item_count = 1 + random_below(&random, MAX_ITEMS);
    spec.bucket_count = 1 + (int)random_below(&random, MAX_BUCKETS);
    spec.step_samples = 1 + random_below(&random, 8);
    for (int64_t i = 0; i < spec.item_count; i++) {
        items[i].bucket = (int)random_below(&random, spec.bucket_count);
        items[i].repeats = i ? (int)random_below(&random, 4) : 1;
    }
    return spec;
}

static void each_epoch_holds_each_item_as_often_as_it_repeats(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 200; seed++) {
        OrderItem items[MAX_ITEMS];
        Order order = order_create(random_spec(seed, items));
        for (int64_t epoch = 0; epoch < EPOCHS; epoch++) {
            int seen[MAX_ITEMS] = {0};
            for (int64_t i = 0; i < order.epoch_length; i++)
                seen[order_at(&order, epoch * order.epoch_length + i)]++;
            for (int64_t i = 0; i < order.spec.item_count; i++)
                assert_int_equal(seen[i], items[i].repeats);
        }
        order_release(&order);
    }
}

// A step is mixed only where one bucket's leftovers meet another's, or at either end of an epoch.
static void few_steps_mix_buckets(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 200; seed++) {
        OrderItem items[MAX_ITEMS];
        Order order = order_create(random_spec(seed, items));
        int64_t size = order.spec.step_samples, mixed = 0;
        for (int64_t first = 0; first + size <= EPOCHS * order.epoch_length; first += size) {
            int bucket = items[order_at(&order, first)].bucket;
            bool alike = true;
            for (int64_t i = 1; i < size; i++)
                alike = alike && items[order_at(&order, first + i)].bucket == bucket;
            mixed += !alike;
        }
        assert_in_range(mixed, 0, EPOCHS * (order.spec.bucket_count + 1));
        order_release(&order);
    }
}

static void the_stream_depends_on_seed_and_position_alone(void **state) {
    (void)state;
    OrderItem items[MAX_ITEMS];
    for (int i = 0; i < MAX_ITEMS; i++)
        items[i] = (OrderItem){i % 2, 1};
    OrderSpec spec = {items, MAX_ITEMS, 2, 3, 7};
    Order forward = order_create(spec), backward = order_create(spec);
    spec.seed++;
    Order other = order_create(spec);
    int64_t stream[EPOCHS * MAX_ITEMS], as_other_seed = 0, as_last_epoch = 0;
    for (int i = 0; i < COUNT_OF(stream); i++)
        stream[i] = order_at(&forward, i);
    for (int i = COUNT_OF(stream) - 1; i >= MAX_ITEMS; i--) {
        assert_int_equal(order_at(&backward, i), stream[i]);
        as_other_seed += order_at(&other, i) == stream[i];
        as_last_epoch += stream[i - MAX_ITEMS] == stream[i];
    }
    assert_true(as_other_seed < 20 && as_last_epoch < 20);
    order_release(&forward);
    order_release(&backward);
    order_release(&other);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_epoch_holds_each_item_as_often_as_it_repeats),
        cmocka_unit_test(few_steps_mix_buckets),
        cmocka_unit_test(the_stream_depends_on_seed_and_position_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
