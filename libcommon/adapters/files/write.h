// Writes an adapter in diffusers' or kohya's layout. Its scale is folded into B and alpha equals the rank, so
// that every loader gives the same strength. The file is replaced atomically.
#pragma once

#include "adapters/files/keys.h"
#include "base/hash.h"

typedef struct {
    const char *module;
    int64_t inputs, outputs, rank;
    bool has_magnitude;
    Hash a_identity; // equal for layers with the same A; zero if that is not known
} LoraShape;

typedef struct {
    const LoraShape *layers;
    int count;
    // Gives one part of layer number `layer`, dense, with the scale folded in.
    bool (*read)(const void *context, int layer, LoraPart part, float *values, Error *error);
    const void *context;
} LoraContents;

typedef struct {
    LoraLayout layout;   // not XLabs'; kohya's has no DoRA
    Publisher publisher; // whose names kohya's layout takes
    DType type;          // magnitudes stay fp32
    json_t *metadata;    // strings, to which those of the layout are added; or NULL
} LoraFormat;

bool lora_write(const char *path, const LoraContents *given, const LoraFormat *format, Error *error);

// Gives the rank and shape under which other programs store a part of `rows` x `cols` values. To them, SD3's
// patch layer is a 2 x 2 convolution.
int lora_part_shape(const char *module, LoraPart part, int64_t rows, int64_t cols, int64_t shape[4]);

// Warns, and returns true, if diffusers would not read this layer from a file in kohya's layout.
bool lora_warn_of_kohya_layer(Publisher publisher, const char *module);

// The adapter that a runtime trains.
bool lora_save(const char *path, const Lora *lora, Runtime *runtime, StateKind state,
               const LoraFormat *format, Error *error);
