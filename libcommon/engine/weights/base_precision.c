#include "engine/weights/base_precision.h"

const char *base_precision_remark(BasePrecision precision) {
    static const char *const remarks[] = {"", ", fp8 base", ", int8 base", ", nf4 base"};
    return precision.products == MATMUL_INT8 ? ", int8 base and products" : remarks[precision.storage];
}

bool base_precision_check(BasePrecision precision, bool trains_weights, Error *error) {
    bool quantizes = precision.storage != BASE_AUTO;
    if (trains_weights && (quantizes || precision.products != MATMUL_AUTO))
        return fail_usage(
            error,
            "%s needs frozen weights, since an update is smaller than the step between two codes, "
            "and --model-type full trains them all; leave it out, or train a LoRA",
            quantizes ? "--base-model-precision" : "--matmul-precision");
    if (precision.products == MATMUL_INT8 && quantizes && precision.storage != BASE_INT8)
        return fail_usage(error, "--matmul-precision int8 multiplies with int8 weights; leave it or "
                                 "--base-model-precision out, or make that int8");
    return true;
}
