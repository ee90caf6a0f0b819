// The flags --base-model-precision and --matmul-precision, which quantize the frozen linear layers of the
// base model. weights_declare_linear applies them.
#pragma once

#include "cli/options.h"
#include "kernels/device.h"

// The order matters: weights_declare_linear takes a later one to be coarser.
typedef enum { BASE_AUTO, BASE_FP8, BASE_INT8, BASE_NF4 } BaseStorage;
typedef enum { MATMUL_AUTO, MATMUL_INT8, MATMUL_FP8 } BaseProducts;

typedef struct {
    BaseStorage storage;
    BaseProducts products;
} BasePrecision;

// The two rows of an option table, for a BasePrecision at `offset`.
#define BASE_PRECISION_OPTIONS(offset)                                                                \
    {"base-model-precision",                                                                          \
     OPTION_ENUM,                                                                                     \
     (offset) + offsetof(BasePrecision, storage),                                                     \
     "auto",                                                                                          \
     "hold the blocks' frozen weights in 8 or 4 bits; with auto, an fp8 file stays fp8",              \
     .choices = "auto|fp8|int8|nf4"},                                                                 \
    {                                                                                                 \
        "matmul-precision", OPTION_ENUM, (offset) + offsetof(BasePrecision, products), "auto",        \
            "hold those weights in 8 bits, and multiply in 8 bits too; fp8 is for the H100 and H200", \
            .choices = "auto|int8|fp8"                                                                \
    }

// The storage that the products need; BASE_AUTO for MATMUL_AUTO.
BaseStorage base_products_storage(BaseProducts products);

// A card without fp8 products keeps the fp8 weights, and multiplies in 16 bits. The first call for a device
// that gains no speed warns.
BasePrecision base_precision_on(BasePrecision asked, const DeviceInfo *device);

// "fp8", "int8" or "nf4"; for BASE_AUTO, `otherwise`.
const char *base_storage_name(BaseStorage storage, const char *otherwise);

// A suffix for the compute type's name in a message: ", nf4 base", or nothing.
const char *base_precision_remark(BasePrecision precision);

// Refuses flags that contradict each other, and any quantization of weights that are trained.
bool base_precision_check(BasePrecision precision, bool trains_weights, Error *error);
