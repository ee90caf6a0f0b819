// Saves and loads states as the named tensors of a safetensors file, a chunk at a time. Declare all of a
// file's tensors first, then append them in the same order.
#pragma once

#include "engine/runtime.h"

// Host memory that any of these calls takes.
#define STATE_FILE_HOST_BYTES (16 * MIB)

// Appends one tensor, multiplied by `scale`.
bool state_append_tensor(Runtime *runtime, StateKind state, const TrainedTensor *tensor, float scale,
                         TensorWriter *writer, Error *error);

// Every trained tensor of a state, as PREFIX + its name. state_load fails if one is missing or has another
// shape.
void state_declare(const Parameters *parameters, const char *prefix, DType type, TensorWriter *writer);
bool state_append(Runtime *runtime, StateKind state, TensorWriter *writer, Error *error);
bool state_load(Runtime *runtime, StateKind state, const TensorFiles *files, const char *prefix,
                Error *error);

// Every auxiliary state, under its own name and type.
void aux_states_declare(const Parameters *parameters, TensorWriter *writer);
bool aux_states_append(Runtime *runtime, TensorWriter *writer, Error *error);
// The one named `optional` stays as it is if the files lack it.
bool aux_states_load(Runtime *runtime, const TensorFiles *files, const char *optional, Error *error);
