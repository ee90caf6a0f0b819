// What dit-validate has to say of its flags and prompts: each that has no effect is named.
#pragma once

#include "validate/setup.h"
#include "validate/tasks.h"

// A call with nothing to do names only flags of its own command line, so that cron stays silent.
void remarks_print(const Setup *setup, const Options *parsed, const SubjectList *subjects,
                   const TaskList *tasks);
