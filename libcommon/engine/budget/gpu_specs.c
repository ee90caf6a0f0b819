#include "engine/budget/gpu_specs.h"

#include "base/embedded.h"
#include "base/memory.h"
#include "engine/budget/card_names.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define CARDS_PATH "configs/gpus.json"
// The CUDA context, and what cuBLAS and cuDNN allocate for themselves.
#define DRIVER_BYTES GIB

static DeviceInfo idle_card(const char *key, const json_t *card) {
    int capability = (int)json_get_int(card, "compute_capability");
    int64_t bytes = json_get_int(card, "memory_mib") * MIB;
    DeviceInfo info = {DEVICE_CUDA,
                       .ranks = 1,
                       .compute_capability = capability,
                       .has_bf16 = capability >= 80,
                       .total_bytes = bytes,
                       .free_bytes = bytes,
                       .driver_bytes = DRIVER_BYTES};
    snprintf(info.name, sizeof info.name, "%s", key);
    return info;
}

bool card_describe(const char *name, DeviceInfo *info, Error *error) {
    JsonFile cards;
    if (!embedded_json_load(CARDS_PATH, &cards, error))
        return false;
    AUTO_FREE char *all = string_copy(""), *meant = string_copy("");
    int count = 0;
    const char *key;
    const json_t *card;
    json_object_foreach(cards.root, key, card) {
        string_append(&all, " %s", key);
        if (card_answers_to(card, key, name)) {
            string_append(&meant, count++ ? " or %s" : "%s", key);
            *info = idle_card(key, card);
        }
    }
    json_file_close(&cards);
    if (count > 1)
        return fail_usage(error, "--gpu %s could be %s; give one of those", name, meant);
    return count == 1 ||
           fail_usage(error,
                      "--gpu %s is not a described card; take one of these, with --memory-budget if yours "
                      "has less:%s",
                      name, all);
}

// Hosts are taken to share a network of 100 Gb/s, of which about 80% is reached.
static const double NETWORK_BYTES_PER_S = 10e9;
// Assumed: the page cache as the host's threads read it, and a solid-state disk.
static const double CACHE_BYTES_PER_S = 10e9, DISK_BYTES_PER_S = 2e9;

// Each class's sustained rate, as a share of one of the card's published peaks times its "sustained" figure.
// That figure is what large 16-bit products reach: nearly all of the peak on a GeForce, whose fp32 sums run
// at half rate, and less on the cards that their power limit holds back. Attention's backward pass counts
// four products, and runs five with cuDNN and eight without.
static const struct {
    const char *peak;
    double share;
} card_rates[RATE_COUNT] = {
    [RATE_16_BIT] = {"tflops", 1},
    [RATE_FP32] = {"fp32_tflops", 0.85},
    [RATE_INT8] = {"int8_tops", 0.76},
    [RATE_FP8] = {"fp8_tflops", 0.9},
    [RATE_THIN] = {"tflops", 0.5},
    [RATE_ATTENTION] = {"tflops", 0.88},
    [RATE_ATTENTION_BACKWARD] = {"tflops", 0.6},
    [RATE_OWN_ATTENTION] = {"tflops", 0.8},
    [RATE_OWN_ATTENTION_BACKWARD] = {"tflops", 0.4},
};

// Our own kernels use the warp-level mma, which reaches only a part of the peak of Hopper's and the B200's
// tensor cores. An int8 product can take cuBLASLt instead, but then moves its int32 sums out and back.
static double own_kernel_share(const json_t *card, RateClass rate) {
    int64_t major = json_get_int(card, "compute_capability") / 10;
    if (major != 9 && major != 10)
        return 1;
    if (rate == RATE_OWN_ATTENTION || rate == RATE_OWN_ATTENTION_BACKWARD)
        return major == 9 ? 0.45 : 0.25;
    return rate == RATE_INT8 ? 0.78 : 1;
}

static DeviceSpeed card_speed(const json_t *card, const DeviceInfo *info, bool is_same) {
    double bus = 1e9 * json_get_number(card, "bus_gb_per_s"),
           memory = 1e9 * json_get_number(card, "memory_gb_per_s");
    double link = info->ranks > MAX_GPUS_PER_HOST ? fmin(bus, NETWORK_BYTES_PER_S) : bus;
    DeviceSpeed speed = {.memory_bandwidth = 0.8 * memory,
                         .thin_bandwidth = 0.7 * memory,
                         .copy_bandwidth = {[COPY_PINNED] = bus,
                                            [COPY_CACHED] = fmin(bus, CACHE_BYTES_PER_S),
                                            [COPY_DISK] = DISK_BYTES_PER_S,
                                            [COPY_LINK] = link},
                         .launch_seconds = 2e-6,
                         .exposed_fraction = 0.1};
    for (RateClass rate = 0; rate < RATE_COUNT; rate++) {
        // A card without fp8 products multiplies in 16 bits.
        double own = json_get_number(card, card_rates[rate].peak),
               peak = 1e12 * (own > 0 ? own : json_get_number(card, "tflops"));
        speed.flops[rate] =
            card_rates[rate].share * own_kernel_share(card, rate) * json_get_number(card, "sustained") * peak;
        speed.peak_flops[rate] = is_same ? peak : 0;
    }
    return speed;
}

// It assumes cores with AVX2.
static DeviceSpeed cpu_speed(const DeviceInfo *info) {
    static const double core_flops[RATE_COUNT] = {[RATE_16_BIT] = 80e9,
                                                  [RATE_FP32] = 80e9,
                                                  [RATE_INT8] = 130e9,
                                                  [RATE_FP8] = 80e9,
                                                  [RATE_THIN] = 40e9,
                                                  [RATE_ATTENTION] = 65e9,
                                                  [RATE_OWN_ATTENTION] = 65e9,
                                                  [RATE_ATTENTION_BACKWARD] = 52e9,
                                                  [RATE_OWN_ATTENTION_BACKWARD] = 52e9};
    DeviceSpeed speed = {
        .memory_bandwidth = 10e9,
        .thin_bandwidth = 10e9,
        .copy_bandwidth =
            {[COPY_PINNED] = 5e9, [COPY_CACHED] = 5e9, [COPY_DISK] = DISK_BYTES_PER_S, [COPY_LINK] = 1e9},
        .launch_seconds = 5e-6,
        .exposed_fraction = 1};
    for (RateClass rate = 0; rate < RATE_COUNT; rate++)
        speed.flops[rate] = core_flops[rate] * (double)max_i64(info->threads, 1);
    return speed;
}

DeviceSpeed device_speed(const DeviceInfo *info) {
    DeviceSpeed speed = cpu_speed(info);
    JsonFile cards;
    Error ignored;
    if (info->kind != DEVICE_CUDA || !embedded_json_load(CARDS_PATH, &cards, &ignored))
        return speed;
    int64_t nearest = INT64_MAX;
    const char *key;
    const json_t *card;
    json_object_foreach(cards.root, key, card) {
        // The nearest card: by name first, then by architecture, then by memory. GIB and MIB are only the
        // weights of the first two.
        bool is_same = strcmp(info->name, key) == 0 || card_has_driver_name(card, info->name);
        int64_t distance = !is_same * GIB +
                           llabs(json_get_int(card, "compute_capability") - info->compute_capability) * MIB +
                           llabs(json_get_int(card, "memory_mib") - info->total_bytes / MIB);
        if (distance < nearest) {
            nearest = distance;
            speed = card_speed(card, info, is_same);
        }
    }
    json_file_close(&cards);
    return speed;
}
