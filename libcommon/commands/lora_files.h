// What dit-lora's commands share: opening their inputs, and checking their output.
#pragma once

#include "adapters/files/read.h"
#include "checkpoint/output.h"
#include "commands/lora.h"
#include "model_files/source.h"

// Without --model, `*model` is NULL.
bool lora_open_any_model(const LoraSettings *settings, ModelSource **model, Error *error);
// Fails without --model. A cache, if there is one, may know which variant the model is.
bool lora_open_base(const LoraSettings *settings, ModelSource **model, Error *error);

// `family` may be NULL. The file is then protected as an input. Close it in either case.
bool lora_open_adapter(const LoraSettings *settings, const char *path, const Family *family,
                       AdapterFile *file, Error *error);
// Against the model's weights if it has any, and otherwise against the published sizes. `model` may be NULL.
bool lora_check_sizes(ModelSource *model, const AdapterFile *file, Error *error);
// Protects each file of the weights from being overwritten: --model may be a hub id or an index of shards.
void lora_protect_weights(const TensorFiles *weights);

// Reads --save-precision. For auto, it gives false and leaves the type as it is.
bool lora_choose_type(const LoraSettings *settings, DType *type);
// Checks that a file may be written there, and creates its folder.
bool lora_prepare_output(const char *path, FileKind kind, Error *error);
