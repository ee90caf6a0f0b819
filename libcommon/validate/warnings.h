// Warns of each flag, and each setting of a prompt, that has no effect.
#pragma once

#include "validate/setup.h"
#include "validate/tasks.h"

// A call with nothing to do names only the typed flags that its prompts and model have no use for.
void warnings_print(const Setup *setup, const Options *parsed, const TargetList *targets,
                    const TaskList *tasks);
