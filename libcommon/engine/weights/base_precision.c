#include "engine/weights/base_precision.h"

#include "base/log.h"

BaseStorage base_products_storage(BaseProducts products) {
    return products == MATMUL_INT8 ? BASE_INT8 : products == MATMUL_FP8 ? BASE_FP8 : BASE_AUTO;
}

static void warn_of_slow_fp8(const DeviceInfo *device) {
    // On data-centre Blackwell, such as the B200, only 16-bit products are sure to take the fastest
    // instructions.
    bool suits_int8 = device->compute_capability < 100 || device->compute_capability >= 120;
    log_warning(
        "--matmul-precision fp8 needs a Hopper card, such as an H100 or H200, so %s %s; for speed, %s",
        device->name,
        device_multiplies_fp8(device) ? "only emulates its rounding"
                                      : "holds the weights in fp8 but multiplies in 16 bits",
        suits_int8 ? "use --matmul-precision int8" : "leave the flag out");
}

BasePrecision base_precision_on(BasePrecision asked, const DeviceInfo *device) {
    static bool has_warned;
    if (asked.products != MATMUL_FP8 || (device->kind == DEVICE_CUDA && device_multiplies_fp8(device)))
        return asked;
    if (!has_warned)
        warn_of_slow_fp8(device);
    has_warned = true;
    return device_multiplies_fp8(device) ? asked : (BasePrecision){BASE_FP8, MATMUL_AUTO};
}

const char *base_storage_name(BaseStorage storage, const char *otherwise) {
    const char *names[] = {
        [BASE_AUTO] = otherwise, [BASE_FP8] = "fp8", [BASE_INT8] = "int8", [BASE_NF4] = "nf4"};
    return names[storage];
}

const char *base_precision_remark(BasePrecision precision) {
    static const char *const remarks[] = {"", ", fp8 base", ", int8 base", ", nf4 base"};
    static const char *const with_products[] = {"", ", int8 base and products", ", fp8 base and products"};
    return precision.products == MATMUL_AUTO ? remarks[precision.storage] : with_products[precision.products];
}

bool base_precision_check(BasePrecision precision, bool trains_weights, Error *error) {
    bool quantizes = precision.storage != BASE_AUTO;
    if (trains_weights && (quantizes || precision.products != MATMUL_AUTO))
        return fail_usage(
            error,
            "%s needs frozen weights, since an update is smaller than the step between two codes, "
            "and --model-type full trains them all; leave it out, or train a LoRA",
            quantizes ? "--base-model-precision" : "--matmul-precision");
    BaseStorage needed = base_products_storage(precision.products);
    const char *name = base_storage_name(needed, NULL);
    if (name && quantizes && precision.storage != needed)
        return fail_usage(error,
                          "--matmul-precision %s multiplies with %s weights; leave it or "
                          "--base-model-precision out, or make that %s",
                          name, name, name);
    return true;
}
