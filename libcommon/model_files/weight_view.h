// Shows one part of a model as diffusers would have saved it, even if its file bundles it with other parts,
// uses the original names, or keeps scales in separate tensors.
#pragma once

#include "models/parts.h"

// Whether the file has this part under a prefix, as an all-in-one file does.
bool weight_view_is_bundled(const TensorFiles *files, PartKind kind);

// Fails, naming the format, if the part is quantised in one that quantized.h does not read.
bool weight_view_apply(TensorFiles *files, PartKind kind, Error *error);
