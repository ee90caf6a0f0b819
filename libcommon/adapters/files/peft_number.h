// A number of PEFT's config that regular expressions over the layers' names may override, such as lora_alpha
// with its alpha_pattern.
#pragma once

#include "base/json.h"

typedef struct {
    double usual;
    struct PeftOverride *overrides;
    int count;
} PeftNumber;

// `usual` stays as it is if the config lacks `name`. Release the number even after a failure.
bool peft_number_read(const JsonFile *config, const char *name, const char *patterns, PeftNumber *number,
                      Error *error);
void peft_number_release(PeftNumber *number);

// As in PEFT, the first pattern counts that matches the whole name, or its end after a dot.
double peft_number_for(const PeftNumber *number, const char *module);
