// What dit-validate has to say of its flags and prompts: each that has no effect is named.
#pragma once

#include "validate/setup.h"
#include "validate/tasks.h"

// A call with nothing to do names only the typed flags that its prompts and model have no use for.
void remarks_print(const Setup *setup, const Options *parsed, const TargetList *subjects,
                   const TaskList *tasks);
