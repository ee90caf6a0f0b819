// How often a run uses each of its graphs, for the time that --plan prints.
#pragma once

#include "train/step_graphs.h"

// It follows the run's own order of samples, as far as a few thousand. The caller frees the parts.
RunMix run_mix(const StepGraphs *graphs, bool in_lockstep, int64_t steps);
