// The metadata of what dit-lora writes. Each object holds strings, and each that is returned is new.
#pragma once

#include "adapters/arithmetic/mix.h"
#include "commands/lora.h"
#include "model_files/source.h"

// JSON: the name and scale of each adapter that went into a mix.
#define METADATA_MIXED "dit_mixed_adapters"

// Applies the --metadata-* flags, of which an empty one removes its key, and --no-metadata.
void lora_metadata_apply(const MetadataOptions *given, json_t *metadata);

// The file's own, without what describes its rank and kind.
json_t *lora_metadata_of_resized(const AdapterFile *file);
// What the terms agree on, and their trigger words. Warns if that loses a licence, and none is given.
json_t *lora_metadata_of_mix(const MixTerm *terms, int count, const MetadataOptions *given);
// Whether the file is a mix of adapters with just these names, at any scales.
bool lora_metadata_is_mix_of(const TensorFiles *file, const MixTerm *terms, int count);
// The base model's name and architecture, and what the tuned model says of itself and the base does not.
json_t *lora_metadata_of_extract(ModelSource *base, const TensorFiles *base_weights,
                                 const TensorFiles *tuned);
