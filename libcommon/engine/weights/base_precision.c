#include "engine/weights/base_precision.h"

#include "kernels/quantized.h"

const char *base_storage_name(BasePrecision precision, DType usual) {
    static const char *const names[] = {[BASE_FP8] = "fp8", [BASE_INT8] = "int8", [BASE_NF4] = "nf4"};
    return precision.storage == BASE_AUTO ? dtype_name(usual) : names[precision.storage];
}

const char *base_products_name(BasePrecision precision, DType usual) {
    return precision.products == MATMUL_INT8 ? "int8" : dtype_name(usual);
}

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

static bool can_rotate(LayerFacts layer) {
    return layer.has_whole_groups && layer.inputs % QUANT_GROUP == 0 && layer.inputs <= MOST_INT8_DEPTH &&
           layer.outputs <= MOST_INT8_DEPTH;
}

// Only the blocks are quantized. Outside them are the embedders, the last layer and the modulation. The first
// two are small and sensitive, and the modulation is rarely resident.
bool base_precision_format(BasePrecision precision, LayerFacts layer, QuantFormat *format) {
    BaseStorage storage = !layer.is_in_block                  ? BASE_AUTO
                          : precision.products == MATMUL_INT8 ? BASE_INT8
                                                              : precision.storage;
    if (storage == BASE_INT8)
        *format = precision.products == MATMUL_INT8 && can_rotate(layer) ? QUANT_ROTATED : QUANT_INT8;
    else if (storage == BASE_NF4)
        *format = QUANT_NF4;
    else
        *format = layer.stored == FP8_E5M2 ? QUANT_E5M2 : QUANT_E4M3;
    return storage != BASE_AUTO || layer.stored != FP8_NONE;
}
