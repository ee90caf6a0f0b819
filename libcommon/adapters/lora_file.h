// Adapter files in diffusers' layout.
#pragma once

#include "adapters/lora.h"

#define LORA_FILE_NAME "pytorch_lora_weights.safetensors"
enum { LORA_MAX_RANK = 4096 };

typedef struct {
    char *module;
    const TensorInfo *parts[LORA_PARTS]; // the magnitude is NULL unless it is a DoRA
    int64_t rank;
    double scale; // alpha / rank
} LoraFileLayer;

typedef struct {
    TensorFiles *tensors;
    LoraFileLayer *layers;
    int layer_count;
    bool is_dora;
} LoraFile;

// Fails, naming them, if there are keys that are not a layer's A, B, magnitude or alpha. Close it in either
// case.
bool lora_file_open(const char *path, LoraFile *file, Error *error);
void lora_file_close(LoraFile *file); // accepts a zeroed one

const LoraFileLayer *lora_file_find(const LoraFile *file, const char *module); // NULL if absent

// Fails, naming them, unless every layer of the file is one of the LoRA's, and fits it. `remedy` ends the
// message.
bool lora_file_check(const LoraFile *file, const Lora *lora, const char *remedy, Error *error);

// Folds the scale into B and declares alpha = rank, so that every loader gives the same strength. All layers
// have one rank. Magnitudes stay fp32. The file is replaced atomically.
bool lora_file_save(const char *path, const Lora *lora, Runtime *runtime, StateKind state, DType type,
                    Error *error);
