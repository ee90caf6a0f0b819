// A LoRA's states as named tensors of a safetensors file. A tensor's name is
// PREFIX + "transformer." + module + ".lora_A.weight" or ".lora_B.weight".
#pragma once

#include "adapters/lora.h"

char *lora_tensor_name(const char *prefix, const char *module, LoraMatrix matrix); // the caller frees it

// Declare all of a file's tensors first, then append them in the same order. B is multiplied by `b_scale`.
void lora_tensors_declare(const Lora *lora, const char *prefix, DType type, TensorWriter *writer);
bool lora_tensors_append(const Lora *lora, Runtime *runtime, StateKind state, float b_scale,
                         TensorWriter *writer, Error *error);

// Every tensor must be there, with its shape.
bool lora_tensors_load(const Lora *lora, Runtime *runtime, StateKind state, const TensorFiles *files,
                       const char *prefix, Error *error);
