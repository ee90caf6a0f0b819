// Gives an adapter its values: from a file, and fresh for the layers that the file lacks.
#pragma once

#include "adapters/files/read.h"

typedef enum { LORA_INIT_UNIFORM, LORA_INIT_GAUSSIAN } LoraInit;

typedef struct {
    const LoraFile *file; // checked against the adapter; zeroed for none
    double strength;      // 1 for the file's own
    uint64_t seed;        // a fresh A is drawn by this and the layer's name
    LoraInit init;
} LoraSource;

// A fresh layer changes nothing: its B is zero, and its magnitudes are its rows' lengths. The file's ranks
// may be lower than the adapter's. Fails if one of its values is not finite.
bool lora_load(const Lora *lora, Runtime *runtime, const LoraSource *source, Error *error);
