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
} AdapterShape;

typedef struct {
    const AdapterShape *layers;
    int count;
    // Gives one part of layer number `layer`, dense, with the scale folded in.
    bool (*read)(const void *context, int layer, AdapterPart part, float *values, Error *error);
    const void *context;
} AdapterContents;

typedef struct {
    AdapterLayout layout; // not XLabs'; kohya's has no DoRA
    Publisher publisher;  // whose names kohya's layout takes
    DType type;           // magnitudes stay fp32
    json_t *metadata;     // strings, to which those of the layout are added; or NULL
} AdapterFormat;

bool adapter_write(const char *path, const AdapterContents *given, const AdapterFormat *format, Error *error);

// Gives the rank and shape under which other programs store a part of `rows` x `cols` values. To them, SD3's
// patch layer is a 2 x 2 convolution.
int adapter_part_shape(const char *module, AdapterPart part, int64_t rows, int64_t cols, int64_t shape[4]);

// Warns, and returns true, if diffusers would not read this layer from a file in kohya's layout.
bool adapter_warn_of_kohya_layer(Publisher publisher, const char *module);

// The adapter that a runtime trains.
bool adapter_save(const char *path, const Adapter *adapter, Runtime *runtime, StateKind state,
                  const AdapterFormat *format, Error *error);
