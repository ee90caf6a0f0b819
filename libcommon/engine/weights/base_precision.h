// The flags --base-model-precision and --matmul-precision, and the quantization format that they give each
// frozen linear layer.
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

// Names for the precision of the weights and of their products, such as "nf4". Without quantization, it is
// the name of the `usual` type.
const char *base_storage_name(BasePrecision precision, DType usual);
const char *base_products_name(BasePrecision precision, DType usual);
// A suffix for that type's name in a message: ", nf4 base", or nothing.
const char *base_precision_remark(BasePrecision precision);

// Refuses flags that contradict each other, and any quantization of weights that are trained.
bool base_precision_check(BasePrecision precision, bool trains_weights, Error *error);

typedef struct {
    int64_t inputs, outputs;
    bool has_whole_groups; // each of its segments has a multiple of QUANT_GROUP outputs
    bool is_in_block;
    Fp8Kind stored; // in the files, if all of its tensors are fp8 of one kind
} LayerFacts;

// Chooses a layer's format. Returns false for one that is not quantized, and keeps the graph's type.
bool base_precision_format(BasePrecision precision, LayerFacts layer, QuantFormat *format);
