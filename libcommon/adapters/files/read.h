// Opens adapter files in diffusers', PEFT's, kohya's, XLabs' and LyCORIS's layouts.
#pragma once

#include "adapters/files/file.h"

enum { ADAPTER_MAX_RANK = 4096 };

// `path` is a file, or a folder that diffusers or PEFT saved. Fails, naming them, if there are keys that are
// not a part or the alpha of a transformer's layer; and for a DoRA that scales inputs, which no graph
// computes. `model` is the family of the model at hand, or NULL, and a file for another one fails too. Close
// it in either case.
bool adapter_file_open(const char *path, const Family *model, AdapterFile *file, Error *error);
// The same, but it takes any DoRA, and skips the keys for text encoders.
bool adapter_file_open_transformer(const char *path, const Family *model, AdapterFile *file, Error *error);
// The two checks that the second call leaves out.
bool adapter_file_check_no_encoder_keys(const AdapterFile *file, Error *error);
bool adapter_file_check_scales_outputs(const AdapterFile *file, Error *error);

// Hashes all that decides what an adapter does: its file, and PEFT's config if that lies beside it.
bool adapter_file_hash(const char *path, Hash *hash, Error *error);
