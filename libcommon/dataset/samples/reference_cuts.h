// Which part of a reference the model is shown, and at what size.
#pragma once

#include "cache-format/samples.h"
#include "image/image.h"

// How far apart the aspect ratios of a sample and its reference are, as a share of the smaller.
double reference_skew(const Sample *sample, const Sample *reference);

// Whether the reference takes the sample's crops and flips. An edit that a model made has its sides rounded
// to whole tokens, as 1600 x 1200 to 1184 x 880, so 2% of skew is allowed.
bool reference_is_aligned(const Sample *sample, const Sample *reference);

// The size of a reference that stays whole. It is the picture's own if its sides are multiples of 16, at
// least 64, and its area is at most 1024 x 1024. Otherwise it is the nearest such size.
Rect reference_whole_size(int width, int height);

// The same part of another picture of the sample's shape, which is `width` x `height`.
Rect variant_crop_in(const Sample *sample, int variant, int width, int height);
