// What the files of ai-toolkit's hook share.
#pragma once

#include "peers/translation.h"

// only_if_contains, ignore_if_contains and transformer_only, as a --lora-target.
void ai_toolkit_take_layers(Translation *t);
// The optimizer, the schedule, the noise levels, and how the loss of a step is made up.
void ai_toolkit_take_recipe(Translation *t);
