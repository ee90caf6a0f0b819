// The options of dit-train and dit-validate as one tool, against which the tools before them check a config
// file. A fault is then named before hours of encoding.
#pragma once

#include "cli/options.h"

extern const Tool later_stages;
