// Which images are kept from training, for the validation loss.
#pragma once

#include "cache-format/samples.h"

// splits[i] is the --validation-split of samples[i]; samples with equal splits are one pool. All samples of
// one file, and of its copies, go together. Files that `previous` held out are taken first, then files that
// it lacks, so that adding images moves none of the others.
void hold_out(Sample *samples, const double *splits, int64_t count, const SampleList *previous);
