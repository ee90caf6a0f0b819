// Writes a transformer anew from its files, a piece at a time, perhaps with an adapter merged into it.
#pragma once

#include "adapters/files/read.h"
#include "model_files/model_folder.h"

typedef struct {
    BaseModel base;
    const AdapterFile *adapter; // or NULL
    double strength;            // of the adapter: 1 for its own
    bool has_type;              // without, each tensor keeps its own, and fp8 becomes bf16
    DType type;
    json_t *metadata; // strings; or NULL
} ModelExport;

// The size of the weights.
int64_t model_export_bytes(const ModelExport *export);

// As the family's single file, which is replaced atomically.
bool model_export_file(const ModelExport *export, const Family *family, const char *path, Error *error);
// As a diffusers model folder, which is created.
bool model_export_folder(const ModelExport *export, const char *folder, Error *error);
