#include "base/memory.h"
#include "kernels/device.h"
#include "tests/unit/support.h"

#include <math.h>

static void refuses_what_is_not_a_device(void **state) {
    (void)state;
    static const char *const names[] = {
        "", "gpu", "CPU", "cuda:", "cuda:-1", "cuda:1x", "cuda0", "cuda:4294967296"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        Device *device;
        Error error;
        assert_refused(device_open(names[i], 0, &device, &error), "--device");
        assert_null(device);
        assert_int_equal(error.status, STATUS_USAGE);
    }
}

static void refuses_what_is_not_a_level(void **state) {
    (void)state;
    Device *device;
    Error error;
    setenv("DIT_CPU", "avx3", 1);
    bool opened = device_open("cpu", 0, &device, &error);
    unsetenv("DIT_CPU");
    assert_refused(opened, "DIT_CPU: 'avx3'");
}

static int open_cpu(void **state) {
    Error error;
    return device_open("cpu", 2, (Device **)state, &error) ? 0 : -1;
}

static int close_cpu(void **state) {
    device_close(*state);
    return 0;
}

static void reports_memory_that_cannot_be_mapped(void **state) {
    Device *device = *state;
    Error error;
    void *memory;
    assert_refused(device->api->allocate(device, (int64_t)1 << 60, &memory, &error), "--memory-budget");
}

static void refuses_a_short_workspace(void **state) {
    Device *device = *state;
    Error error;
    float x = 3, y = 0;
    OpCall call = {OP_GRADIENT_NORM, .in = {{&x, DTYPE_F32, 1, 1, 1}}, .out = {{&y, DTYPE_F32, 1, 1, 1}}};
    assert_refused(device->ops[call.kind](device, &call, &error), "workspace");
}

static void flushes_denormals_only_inside_an_op(void **state) {
    Device *device = *state;
    Error error;
    float small = 1e-20f, product = 1;
    Matrix operand = {&small, DTYPE_F32, 1, 1, 1};
    OpCall call = {OP_GATED_ADD, .in = {{0}, operand, operand}, .out = {{&product, DTYPE_F32, 1, 1, 1}}};
    assert_ok(device->ops[call.kind](device, &call, &error));
#ifdef __x86_64__
    assert_true(product == 0);
#endif
    volatile float factor = small;
    assert_true(factor * factor > 0);
}

// A step is skipped when its gradient norm is not finite, so no op may turn a NaN into a number.
static void passes_nan_on(void **state) {
    Device *device = *state;
    Error error;
    float x[2] = {1, NAN};
    uint16_t y[2] = {0};
    Matrix in = {x, DTYPE_F32, 1, 2, 2}, out = {y, DTYPE_BF16, 1, 2, 2};
    for (OpKind kind = OP_ACTIVATION; kind <= OP_ACTIVATION_BACKWARD; kind++) {
        float ones[2] = {1, 1};
        OpCall call = {kind, .in = {in, {ones, DTYPE_F32, 1, 2, 2}}, .out = {out}};
        assert_ok(device->ops[kind](device, &call, &error));
        assert_false(isnan(bf16_to_float(y[0])));
        assert_true(isnan(bf16_to_float(y[1])));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(refuses_what_is_not_a_device),         cmocka_unit_test(refuses_what_is_not_a_level),
        cmocka_unit_test(reports_memory_that_cannot_be_mapped), cmocka_unit_test(refuses_a_short_workspace),
        cmocka_unit_test(flushes_denormals_only_inside_an_op),  cmocka_unit_test(passes_nan_on),
    };
    return cmocka_run_group_tests(tests, open_cpu, close_cpu);
}
