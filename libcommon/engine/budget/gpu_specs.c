#include "engine/budget/gpu_specs.h"

#include "base/embedded.h"
#include "base/memory.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define CARDS_PATH "configs/gpus.json"
// The CUDA context, and what cuBLAS and cuDNN allocate for themselves.
#define DRIVER_BYTES GIB

bool card_describe(const char *name, DeviceInfo *info, Error *error) {
    JsonFile cards;
    if (!embedded_json_load(CARDS_PATH, &cards, error))
        return false;
    const json_t *card = json_object_get(cards.root, name);
    if (card) {
        int capability = (int)json_get_int(card, "compute_capability");
        int64_t bytes = json_get_int(card, "memory_mib") * MIB;
        *info = (DeviceInfo){DEVICE_CUDA,
                             .ranks = 1,
                             .compute_capability = capability,
                             .has_bf16 = capability >= 80,
                             .total_bytes = bytes,
                             .free_bytes = bytes,
                             .driver_bytes = DRIVER_BYTES};
        snprintf(info->name, sizeof info->name, "%s", name);
    } else {
        error_set(
            error, STATUS_USAGE,
            "--gpu %s is not a described card; take one of these, with --memory-budget if yours has less:",
            name);
        for (void *at = json_object_iter(cards.root); at; at = json_object_iter_next(cards.root, at))
            error_set(error, STATUS_USAGE, "%s %s", error->message, json_object_iter_key(at));
    }
    json_file_close(&cards);
    return card != NULL;
}

// More ranks than this are taken to span hosts, on a network of 100 Gb/s, of which about 80% is reached.
enum { MAX_GPUS_PER_HOST = 8 };
static const double NETWORK_BYTES_PER_S = 10e9;

// A size or a socket may follow the name, as in "A100 80GB PCIe" and "A100-SXM4-40GB". A word, such as "Ti"
// or "Laptop", makes it another card.
static bool is_this_card(const json_t *card, const char *name, const DeviceInfo *info) {
    const char *driver_name = json_get_string(card, "driver_name");
    const char *found = strcasestr(info->name, driver_name),
               *rest = found ? found + strlen(driver_name) : NULL;
    return strcmp(info->name, name) == 0 ||
           (rest && (!*rest || *rest == '-' || (*rest == ' ' && !isalpha((unsigned char)rest[1]))));
}

// Files reach the bus through the host's threads, which are slower.
static DeviceSpeed card_speed(const json_t *card, const DeviceInfo *info, bool is_same) {
    double peak = 1e12 * json_get_number(card, "tflops"), share = json_get_number(card, "sustained");
    double bus = 1e9 * json_get_number(card, "bus_gb_per_s"),
           memory = 1e9 * json_get_number(card, "memory_gb_per_s"), products = share * peak;
    double int8 = 1e12 * json_get_number(card, "int8_tops"),
           fp8 = fmax(peak, 1e12 * json_get_number(card, "fp8_tflops"));
    return (DeviceSpeed){.flops = {[RATE_16_BIT] = products,
                                   [RATE_FP32] = 0.7e12 * json_get_number(card, "fp32_tflops"),
                                   [RATE_INT8] = 0.76 * share * int8,
                                   [RATE_FP8] = 0.9 * share * fp8,
                                   [RATE_THIN] = 0.5 * products,
                                   [RATE_ATTENTION] = 0.88 * products,
                                   [RATE_ATTENTION_BACKWARD] = 0.6 * products,
                                   [RATE_OWN_ATTENTION] = 0.6 * products,
                                   [RATE_OWN_ATTENTION_BACKWARD] = 0.3 * products},
                         .memory_bandwidth = 0.8 * memory,
                         .thin_bandwidth = 0.7 * memory,
                         .copy_bandwidth = {[COPY_PINNED] = bus,
                                            [COPY_CACHED] = fmin(bus, 10e9),
                                            [COPY_DISK] = 2e9,
                                            [COPY_LINK] = info->ranks > MAX_GPUS_PER_HOST
                                                              ? fmin(bus, NETWORK_BYTES_PER_S)
                                                              : bus},
                         .launch_seconds = 2e-6,
                         .exposed_fraction = 0.1,
                         .peak_flops = {[RATE_16_BIT] = is_same ? peak : 0}};
}

DeviceSpeed device_speed(const DeviceInfo *info) {
    // For a CPU, it assumes cores with AVX2 and a solid-state disk.
    DeviceSpeed speed = {
        .memory_bandwidth = 10e9,
        .thin_bandwidth = 10e9,
        .copy_bandwidth = {[COPY_PINNED] = 1e9, [COPY_CACHED] = 2e9, [COPY_DISK] = 1e9, [COPY_LINK] = 1e9},
        .launch_seconds = 20e-6,
        .exposed_fraction = 1};
    for (RateClass rate = 0; rate < RATE_COUNT; rate++)
        speed.flops[rate] = 60e9 * (double)max_i64(info->threads, 1);
    JsonFile cards;
    Error ignored;
    if (info->kind != DEVICE_CUDA || !embedded_json_load(CARDS_PATH, &cards, &ignored))
        return speed;
    int64_t nearest = INT64_MAX;
    const char *name;
    const json_t *card;
    json_object_foreach(cards.root, name, card) {
        // The nearest card: by name first, then by architecture, then by memory. GIB and MIB are only the
        // weights of the first two.
        bool is_same = is_this_card(card, name, info);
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
