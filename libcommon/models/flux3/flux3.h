// What the files of FLUX 3's folder share.
#pragma once

#include "models/family.h"

// Positions in TransformerConfig.own.
enum { FLUX3_STREAM_BLOCKS }; // that each stream passes alone

extern const Architecture flux3_architecture;
extern const WeightNaming flux3_naming;

bool flux3_read_config(const JsonFile *file, TransformerConfig *config, Error *error);
void flux3_infer_config(json_t *config, const TensorFiles *files);
