#include "base/memory.h"
#include "engine/budget/budget.h"

#include "tests/unit/support.h"

static const DeviceInfo cpu = {.kind = DEVICE_CPU, .name = "cpu"}, gpu = {.kind = DEVICE_CUDA, .name = "gpu"};

static int refusal(const Budget *budget, Plan plan) {
    Error error;
    assert_false(budget_check(budget, &plan, NULL, &error));
    return error.status;
}

static void memory_that_others_hold_is_worth_another_try(void **state) {
    (void)state;
    Budget budget = {.device = &cpu, .free_bytes = GIB, .idle_bytes = 8 * GIB};
    assert_int_equal(refusal(&budget, (Plan){.arena_bytes = 2 * GIB}), 75);
    assert_int_equal(refusal(&budget, (Plan){.arena_bytes = 9 * GIB}), 1);
}

static void so_is_a_gpus_host(void **state) {
    (void)state;
    Budget budget = {
        .device = &gpu, .process_bytes = 2 * GIB, .host_free_bytes = GIB, .host_idle_bytes = 8 * GIB};
    assert_int_equal(refusal(&budget, (Plan){.fits = true}), 75);
    budget.process_bytes = 9 * GIB;
    assert_int_equal(refusal(&budget, (Plan){.fits = true}), 1);
}

static void waiting_does_not_mend_a_small_budget(void **state) {
    (void)state;
    Budget budget = {.device = &gpu, .requested_bytes = GIB, .free_bytes = GIB, .idle_bytes = 8 * GIB};
    assert_int_equal(refusal(&budget, (Plan){.arena_bytes = 2 * GIB}), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(memory_that_others_hold_is_worth_another_try),
                                       cmocka_unit_test(so_is_a_gpus_host),
                                       cmocka_unit_test(waiting_does_not_mend_a_small_budget)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
