// The models of a family that are used in different ways. Each has a description in configs/models/.
#pragma once

#include "models/transformer.h"

#define VARIANT_NAMES "flux1-dev|flux1-schnell|flux1-dedistilled|sd3-medium|sd35-medium|sd35-large"

// Given a config's structure, fills in how the model is meant to be used. With a NULL `name`, it takes the
// first variant of that structure. Fails if the named one has another structure; `path` is the config's.
bool variant_apply(TransformerConfig *config, const char *name, const char *path, Error *error);

// Says which variant was assumed, if one was, once in a process.
void variant_note_assumed(const TransformerConfig *config);
