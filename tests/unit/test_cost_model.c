// The cost model's arithmetic, against sums done by hand.
#include "engine/plan/cost_model.h"
#include "kernels/cuda/work.h"

#include "tests/unit/support.h"

static DeviceSpeed round_speeds(void) {
    DeviceSpeed speed = {
        .memory_bandwidth = 10,
        .thin_bandwidth = 5,
        .copy_bandwidth = {[COPY_PINNED] = 20, [COPY_CACHED] = 10, [COPY_DISK] = 2, [COPY_LINK] = 4}};
    for (RateClass rate = 0; rate < RATE_COUNT; rate++)
        speed.flops[rate] = speed.peak_flops[rate] = rate == RATE_INT8 ? 400 : 100;
    return speed;
}

static void assert_seconds(const Cost *cost, double seconds) {
    DeviceSpeed speed = round_speeds();
    assert_float_equal(cost_seconds(cost, &speed), seconds, 1e-6);
}

static void each_class_of_op_and_kind_of_copy_has_its_own_rate(void **state) {
    (void)state;
    Cost ops = {0}, copies = {0};
    cost_add_op(&ops, DIRECTION_FORWARD, &(OpWork){RATE_16_BIT, .flops = 400}, 1, false);
    cost_add_op(&ops, DIRECTION_FORWARD, &(OpWork){RATE_INT8, 400, .elementwise_bytes = 20}, 1, true);
    cost_add_op(&ops, DIRECTION_FORWARD, &(OpWork){RATE_THIN, 100, .adapter_bytes = 40}, 1, false);
    assert_seconds(&ops, 4 + (1 + 2) + 8);
    for (CopyKind kind = 0; kind < COPY_KINDS; kind++)
        cost_add_copy(&copies, DIRECTION_FORWARD, kind, 20);
    assert_seconds(&copies, 1 + 2 + 10 + 5);
    assert_true(copies.streamed_bytes == 60 && copies.exchanged_bytes == 20);
}

static void a_copy_hides_only_behind_ops_of_its_direction(void **state) {
    (void)state;
    for (Direction direction = 0; direction < DIRECTIONS; direction++) {
        Cost cost = {0};
        cost_add_op(&cost, DIRECTION_BACKWARD, &(OpWork){RATE_16_BIT, .flops = 500}, 1, false);
        cost_add_copy(&cost, direction, COPY_PINNED, 60);
        assert_seconds(&cost, direction == DIRECTION_BACKWARD ? 5 : 5 + 3);
    }
}

static void the_peak_of_a_mix_weighs_each_class_by_its_time(void **state) {
    (void)state;
    Cost cost = {0};
    cost_add_op(&cost, DIRECTION_FORWARD, &(OpWork){RATE_INT8, .flops = 400}, 1, false);
    cost_add_op(&cost, DIRECTION_BACKWARD, &(OpWork){RATE_ATTENTION_BACKWARD, .flops = 100}, 1, false);
    DeviceSpeed speed = round_speeds();
    assert_float_equal(cost_peak_flops(&cost, &speed), 250, 1e-6);
}

static void a_folded_term_takes_the_time_of_its_whole_margin(void **state) {
    (void)state;
    enum { SIDE = 1000, RANK = 16, MARGIN = 64 };
    Matrix square = {NULL, DTYPE_BF16, SIDE, SIDE, SIDE + MARGIN},
           thin = {NULL, DTYPE_BF16, SIDE, RANK, RANK};
    OpCall call = {OP_GEMM, .in = {square, square, [IN_TERM_LEFT] = thin, thin}, .out = {square}};
    call.params.gemm = (GemmParams){.transpose_b = true, .alpha = 1};
    call.params.lora = (LoraParams){{{.cols = SIDE, .rank = RANK, .scale = 1}}, 1, .margin = MARGIN};
    OpWork work = cuda_work(&(DeviceInfo){DEVICE_CUDA, .compute_capability = 90, .has_bf16 = true}, &call);
    Cost cost = {0};
    cost_add_op(&cost, DIRECTION_FORWARD, &work, 2, false);
    assert_true(cost.flops == 2e6 * 1016 && cost_class_flops(&cost, RATE_16_BIT) == 2e6 * 1064);
    DeviceSpeed speed = round_speeds();
    assert_float_equal(cost_peak_flops(&cost, &speed), 100, 1e-6);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_class_of_op_and_kind_of_copy_has_its_own_rate),
        cmocka_unit_test(a_copy_hides_only_behind_ops_of_its_direction),
        cmocka_unit_test(the_peak_of_a_mix_weighs_each_class_by_its_time),
        cmocka_unit_test(a_folded_term_takes_the_time_of_its_whole_margin),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
