#include "base/memory.h"
#include "engine/plan/pinning.h"

#include "tests/unit/support.h"

#include <string.h>

enum { STREAMED = 8, RARE = 2 };

// The weights have 1 GiB each, and the sizes are in GiB. `wanted` has a letter for each weight's copy_kind.
static HostPlan check(int64_t spill, int64_t pinned, int64_t cache, int64_t ranks, const char *wanted) {
    PersistentTensor items[STREAMED + RARE];
    PersistentList list = {items, .count = COUNT_OF(items)};
    for (int i = 0; i < list.count; i++)
        items[i] = (PersistentTensor){GIB, .is_rare = i >= STREAMED, .home = HOME_FILES};
    PlanRequest request = {&(DeviceInfo){.kind = DEVICE_CUDA},
                           .host = {pinned * GIB, pinned * GIB, cache * GIB, ranks}, .pinning = PIN_ALL};
    HostPlan plan = pinning_choose(&list, &request, spill * GIB, 0);
    char found[STREAMED + RARE + 1] = {0};
    for (int i = 0; i < list.count; i++)
        found[i] = "pcd"[items[i].copy_kind];
    assert_string_equal(found, wanted);
    return plan;
}

static void each_steps_weights_are_pinned_first_and_evenly(void **state) {
    (void)state;
    assert_int_equal(check(0, 10, 10, 1, "pppppppppp").pinned_bytes, 10 * GIB);
    check(0, 8, 10, 1, "ppppppppcc");
    assert_false(check(0, 4, 8, 1, "cpcpcpcpdd").reads_disk);
    assert_true(check(0, 4, 6, 1, "dpcpdpcpdd").reads_disk);
}

static void the_spill_area_comes_before_them(void **state) {
    (void)state;
    assert_false(check(6, 10, 16, 1, "cpcpcpcpcc").spills_to_file);
    assert_true(check(11, 10, 16, 1, "cccccccccc").spills_to_file);
}

static void ranks_pin_only_what_leaves_the_rest_in_the_page_cache(void **state) {
    (void)state;
    check(0, 6, 6, 2, "cpcpcpcpdd"); // 2 * 4 pinned and 4 cached fill the host's 12
    check(0, 2, 2, 4, "ccccccccdd");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_steps_weights_are_pinned_first_and_evenly),
        cmocka_unit_test(the_spill_area_comes_before_them),
        cmocka_unit_test(ranks_pin_only_what_leaves_the_rest_in_the_page_cache)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
