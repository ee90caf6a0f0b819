// A number for some layers, as --rank-pattern and its like give it: "to_q,to_k=8,ff.*=4". The layers are
// named as in --lora-target, and the first entry that has a layer counts.
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef struct {
    char *layers;
    double value;
    bool is_used; // some layer that was looked up is among them
} PatternEntry;

typedef struct {
    PatternEntry *entries;
    int count;
} LayerPattern;

// What a flag's numbers may be.
typedef struct {
    const char *flag, *example;
    double min, max;
    bool is_integer;
} PatternSyntax;

// `text` may be NULL. Release the pattern even after a failure.
bool layer_pattern_parse(const PatternSyntax *syntax, const char *text, LayerPattern *pattern, Error *error);
void layer_pattern_release(LayerPattern *pattern);

// The number of the entry that counts for the module, or -1.
int layer_pattern_find(const LayerPattern *pattern, const char *module);
double layer_pattern_value(const LayerPattern *pattern, const char *module, double otherwise);
// Fails if an entry has none of the modules that were looked up.
bool layer_pattern_check_used(const PatternSyntax *syntax, const LayerPattern *pattern, Error *error);
