// Which family of models an adapter file is for. Families share many names, so the evidence narrows them down
// in turn: the keys, the layers' proportions, the sizes of the published models, and the metadata. Each step
// is skipped if it would leave none. Only then does the model at hand decide.
#pragma once

#include "adapters/files/keys.h"

// Sets the file's `family`, `size`, `unpublished` and `layout`, and each layer's names. `model` is the family
// of the model at hand, or NULL. Fails if the file is for another one, or if it is unclear what a key means.
bool adapter_settle_family(AdapterFile *file, StoredLayers *layers, const Family *model, Error *error);

// Unsupported families reuse the names of our families' layers. This fails, naming the keys, unless the
// blocks and sizes are those of a published model. A narrow model, as in tests and demos, may have any.
bool adapter_check_published(const AdapterFile *file, Error *error);
