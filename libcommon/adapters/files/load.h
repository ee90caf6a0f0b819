// Gives an adapter its values: from a file, and fresh for the layers that the file lacks.
#pragma once

#include "adapters/files/read.h"

typedef struct {
    const AdapterFile *file; // checked against the adapter; zeroed for none
    double strength;         // 1 for the file's own
    uint64_t seed;           // a fresh A is drawn by this and the layer's name
    AdapterInit init;
} AdapterSource;

// A layer that the file lacks starts so that it changes nothing. The file's ranks may be lower than the
// adapter's. Fails if one of its values is not finite.
bool adapter_load(const Adapter *adapter, Runtime *runtime, const AdapterSource *source, Error *error);
