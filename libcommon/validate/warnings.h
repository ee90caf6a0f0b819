// Warns of each flag, and each setting of a prompt, that has no effect.
#pragma once

#include "validate/tasks.h"

// With no task to do, as in most calls from cron, it warns only of typed flags that the prompts and the model
// have no use for.
void warnings_print(const TaskList *tasks);
