// What --base-model-precision and --matmul-precision make of a transformer's frozen linear layers.
#pragma once

#include "cli/options.h"
#include "kernels/ops.h"
#include "safetensors/safetensors.h"

typedef enum { BASE_AUTO, BASE_FP8, BASE_INT8, BASE_NF4 } BaseStorage;
typedef enum { MATMUL_AUTO, MATMUL_INT8 } BaseProducts;

typedef struct {
    BaseStorage storage;
    BaseProducts products;
} BasePrecision;

// The two rows of an option table, for a BasePrecision at `offset`.
#define BASE_PRECISION_OPTIONS(offset)                                                         \
    {"base-model-precision",                                                                   \
     OPTION_ENUM,                                                                              \
     (offset) + offsetof(BasePrecision, storage),                                              \
     "auto",                                                                                   \
     "hold the blocks' frozen weights in 8 or 4 bits; with auto, an fp8 file stays fp8",       \
     .choices = "auto|fp8|int8|nf4"},                                                          \
    {                                                                                          \
        "matmul-precision", OPTION_ENUM, (offset) + offsetof(BasePrecision, products), "auto", \
            "int8 holds those weights in 8 bits, and multiplies with them in 8 bits too",      \
            .choices = "auto|int8"                                                             \
    }

// Of the weights, and of the products with them: "nf4", or else the name of the `usual` type.
const char *base_storage_name(BasePrecision precision, DType usual);
const char *base_products_name(BasePrecision precision, DType usual);
// To follow that type in a sentence: ", nf4 base", or nothing.
const char *base_precision_remark(BasePrecision precision);

// Refuses a pair that cannot be; and any rounding of weights that are to be trained.
bool base_precision_check(BasePrecision precision, bool trains_weights, Error *error);

typedef struct {
    int64_t inputs, outputs;
    bool has_whole_groups; // each of its segments has a multiple of QUANT_GROUP outputs
    bool is_in_block;
    Fp8Kind stored; // if all of its tensors are of that kind
} LayerFacts;

// False for a layer that keeps the graph's type.
bool base_precision_format(BasePrecision precision, LayerFacts layer, QuantFormat *format);
