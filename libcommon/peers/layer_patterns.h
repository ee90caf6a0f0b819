// Turns a rule about a family's layers into the patterns that --lora-target and --rank-pattern take, for
// trainers that choose layers by other names or with regular expressions.
#pragma once

#include "models/family.h"

// The value for layer->parts[layer->part], which outlives layer_patterns; or NULL to leave it out. It is
// asked about norms too, and about more blocks than any model has.
typedef const char *LayerRule(void *context, const LayerNames *layer);

// A new string "PATTERN=VALUE,...", in which an empty value has no "="; NULL if no layer has a value.
char *layer_patterns(const Family *family, LayerRule *rule, void *context);
