// The passes into which a micro-batch size cuts the training data. Real samples differ in bucket and caption
// length, so not every pass is full, and some of its text is padding.
#pragma once

#include "train/data.h"

// The shapes of all the passes that the data can fill, with no two that share a graph. The caller frees them.
PassShape *pass_mix_shapes(const TrainData *data, int64_t micro_batch, int *count);

// An epoch's passes, as a multiple of their number if all were full.
double pass_mix_count_ratio(const TrainData *data, int64_t micro_batch);

// A sample's tokens in a full pass, which pads every caption to its longest, as a multiple of its tokens
// alone.
double pass_mix_token_ratio(const TrainData *data, int64_t micro_batch);
