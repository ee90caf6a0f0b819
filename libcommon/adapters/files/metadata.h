// An adapter file's metadata, and what of it is passed on to a converted or merged file.
#pragma once

#include "adapters/files/read.h"

// Metadata that says where a result came from, under the names that other tools show.
#define METADATA_ARCHITECTURE "modelspec.architecture"
#define ARCHITECTURE_OF_LORA "/lora" // ends that value, for an adapter
#define METADATA_TRIGGER "modelspec.trigger_phrase"
#define METADATA_BASE_MODEL "ss_sd_model_name"
#define METADATA_STEPS "ss_steps"
#define METADATA_SETTINGS "dit_settings"

// The dtype of its A and B matrices: bf16 for fp8, and fp32 if they differ.
DType adapter_stored_type(const AdapterFile *file);

// A new object, without the keys that describe the file's layout or bytes. It also leaves out, with a note,
// those that reveal the author's private paths.
json_t *adapter_portable_metadata(const AdapterFile *file);

// The same for a model that the adapter is merged into, without the captions' word counts too.
json_t *adapter_merged_metadata(const AdapterFile *file);
