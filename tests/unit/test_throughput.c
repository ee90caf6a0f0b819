// What the trainer says of its speed.
#include "train/throughput.h"

#include "base/memory.h"
#include "engine/budget/gpu_specs.h"
#include "tests/unit/support.h"

#include <stdio.h>
#include <stdlib.h>

static Error error;
static const TrainOptions options = {.common.cache = "photos"};

static Runtime *runtime_on(const char *card) {
    Runtime *runtime;
    assert_ok(runtime_open(&(RuntimeOptions){"cpu", .plan = true, .gpu = card}, &runtime, &error));
    return runtime;
}

static void the_rate_is_a_share_of_the_published_peak_where_there_is_one(void **state) {
    (void)state;
    Runtime *gpu = runtime_on("a100-80g"), *cpu = runtime_on(NULL);
    Throughput throughput = {gpu, .options = &options};
    throughput_add(&throughput, 78e12, 0.5, 0);
    assert_string_equal(throughput_text(&throughput).text, "156 TFLOP/s, 50% of peak"); // of NVIDIA's 312
    Throughput boosted = {gpu, .options = &options};
    throughput_add(&boosted, 320e12, 1, 0);
    assert_string_equal(throughput_text(&boosted).text, "320 TFLOP/s, 100% of peak");
    throughput.runtime = cpu;
    assert_string_equal(throughput_text(&throughput).text, "156 TFLOP/s");
    runtime_close(gpu);
    runtime_close(cpu);
}

static int peak_tflops(const char *driver_name, int capability, int64_t mib) {
    DeviceInfo info = {DEVICE_CUDA, .ranks = 1, .compute_capability = capability, .total_bytes = mib * MIB};
    (void)snprintf(info.name, sizeof info.name, "%s", driver_name);
    return (int)(device_speed(&info).peak_flops[RATE_16_BIT] / 1e12);
}

static void a_card_has_its_own_peak_and_never_that_of_a_like_name(void **state) {
    (void)state;
    assert_int_equal(peak_tflops("NVIDIA A100-SXM4-40GB", 80, 40339), 312);
    assert_int_equal(peak_tflops("NVIDIA A100 80GB PCIe", 80, 81053), 312);
    // The driver keeps a part of the memory, which brings this one nearer to the A10's.
    assert_int_equal(peak_tflops("NVIDIA GeForce RTX 3090", 86, 23600), 71);
    assert_int_equal(peak_tflops("NVIDIA GeForce RTX 3090 Ti", 86, 24564), 0);
    assert_int_equal(peak_tflops("NVIDIA A10G", 86, 23028), 0);
    assert_int_equal(peak_tflops("NVIDIA GeForce RTX 4060 Laptop GPU", 89, 8188), 0);
}

static void assert_cause(const Runtime *runtime, double data_share, double streaming_share,
                         const char *part) {
    char *cause = throughput_cause(&(Throughput){runtime, .options = &options}, data_share, streaming_share);
    assert_contains(cause ? cause : "none", part);
    free(cause);
}

static void the_cause_is_named_only_when_it_holds_steps_back(void **state) {
    (void)state;
    Runtime *gpu = runtime_on("h100"), *cpu = runtime_on(NULL);
    assert_cause(gpu, 0.4, 0, "wait for data 40% of the time; put cache photos");
    assert_cause(gpu, 0, 0.9, "streaming holds the steps back: it takes 90%");
    assert_cause(gpu, 0.01, 0.5, "none"); // hidden behind the kernels
    assert_cause(cpu, 0.01, 0.5, "streaming");
    runtime_close(gpu);
    runtime_close(cpu);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_rate_is_a_share_of_the_published_peak_where_there_is_one),
        cmocka_unit_test(a_card_has_its_own_peak_and_never_that_of_a_like_name),
        cmocka_unit_test(the_cause_is_named_only_when_it_holds_steps_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
