// Which layers an adapter covers: one of its family's named sets, or a list of layer names.
#pragma once

#include "models/family.h"

typedef struct {
    // Separated by commas. Each matches a whole module, or its end after a dot, and may hold *, [0-3] or
    // @(7|20). After a ^, it matches a whole module only.
    const char *names;
    bool is_named_set;
} AdapterTargets;

// `text` is the value of --lora-target, and outlives the result. A set that only other families have is
// empty.
AdapterTargets adapter_targets(const Family *family, const char *text);

// Whether such a list of names, which may be NULL, covers the module.
bool adapter_targets_list_has(const char *list, const char *module);

// Fails if a name of the user's list matches none of the modules, or a named set matches none at all.
bool adapter_targets_check(const AdapterTargets *targets, const char *const *modules, int count,
                           Error *error);

// The same before the model is known: it fails for a name that no model has.
bool adapter_targets_check_any_model(const char *text, Error *error);

// For --help: every set, each with its families unless all have it. The caller frees it.
char *adapter_targets_describe_sets(void);
