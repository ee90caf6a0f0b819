// The weight files of one component, as diffusers and transformers save them.
#pragma once

#include "base/file_stamp.h"
#include "safetensors/safetensors.h"

// `path` is a safetensors file, or an index of shards (*.json). `*missing` is set to the name of a shard that
// is not there, which the caller frees and reports; the call then fails with no message.
bool weight_files_open(const char *path, TensorFiles **files, char **missing, Error *error);

// Opens the first whole set in a folder: STEM.safetensors or its shards, then the fp16 and bf16 variants.
bool weight_files_open_in(const char *directory, const char *stem, TensorFiles **files, char **missing,
                          Error *error);

// WEIGHTS_NEEDED leaves out tensors that one form of an encoder has and another lacks.
typedef enum { WEIGHTS_ALL, WEIGHTS_NEEDED } WeightChoice;

// Each tensor's name, type, scale and shape, and bytes from its start, middle and end.
bool weight_files_hash(const TensorFiles *files, WeightChoice choice, Hasher *hasher, Error *error);
// Every byte of each tensor that can change an encoder's output.
bool weight_files_hash_content(const TensorFiles *files, Hash *hash, Error *error);
// The files as they are now, to name a note of that hash.
FileStamp weight_files_stamp(const TensorFiles *files, Hash fingerprint);
