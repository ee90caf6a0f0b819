// The passes into which a micro-batch size cuts the training data. Real samples differ in bucket and caption
// length, so not every pass is full, and some of its text is padding.
#pragma once

#include "engine/runtime.h"
#include "train/data.h"

// The shapes of all the passes that the data can fill, with no two that share a graph. The caller frees them.
PassShape *pass_mix_shapes(const TrainData *data, int64_t micro_batch, int *count);

// A pass that stands for those of about its size, and how many of them run for each full micro-batch.
typedef struct {
    PassShape shape;
    double passes; // 0 if the data has none of this size
} SizeClass;

// The first class is that of the heaviest shape. Every class's shape is one of pass_mix_shapes.
void pass_mix_size_classes(const TrainData *data, int64_t micro_batch, SizeClass classes[PASS_SIZE_CLASSES]);

// An epoch's passes, as a multiple of their number if all were full.
double pass_mix_count_ratio(const TrainData *data, int64_t micro_batch);

// A sample's tokens in a full pass, which pads every caption to its longest, as a multiple of its tokens
// alone.
double pass_mix_token_ratio(const TrainData *data, int64_t micro_batch);
