// Which bucket an image goes to, and which part of it fills that bucket.
#pragma once

#include "image/image.h"

// Sides are multiples of BUCKET_UNIT_PX: a VAE's 8 times the transformer's 2.
enum { BUCKET_UNIT_PX = 16, BUCKET_MAX_ASPECT = 4, IMAGE_MAX_ASPECT = 2 * BUCKET_MAX_ASPECT };

typedef struct {
    int resolution, step_px; // multiples of BUCKET_UNIT_PX
    int minimum_px;          // of an image's shorter side
    bool upscale;
} BucketRule;

typedef struct {
    int width, height; // an area of at most resolution², and without `upscale` no larger than the crop
    Rect crop;         // the largest centred one of that shape
} Placement;

// Fails, with cause and remedy, for an image that is too small or too narrow.
bool bucket_place(const BucketRule *rule, int width, int height, Placement *placement, Error *error);
