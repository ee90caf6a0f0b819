// Which bucket an image goes to, and which part of it fills that bucket.
#pragma once

#include "image/image.h"
#include "models/latent_grid.h"

// A bucket's sides are multiples of BUCKET_UNIT_PX, so that it holds whole tokens.
enum { BUCKET_UNIT_PX = TOKEN_PX, BUCKET_MAX_ASPECT = 4, IMAGE_MAX_ASPECT = 2 * BUCKET_MAX_ASPECT };

// Lengths are multiples of BUCKET_UNIT_PX. The fields after `upscale` may be left zero.
typedef struct {
    int resolution, step_px;
    int minimum_px; // of an image's shorter side
    bool upscale;
    int base_width, base_height;  // in place of resolution x resolution
    bool base_only;               // every bucket has the base's shape
    bool by_short_side;           // `resolution` is a bucket's shorter side, and not the root of its area
    int min_side_px, max_side_px; // of full buckets; the base itself is always allowed
    const double *aspects;        // the only shapes, as width / height
    int64_t aspect_count;
} BucketRule;

typedef struct {
    int width, height; // an area of at most the base's, and without `upscale` no larger than the crop
    Rect crop;         // the largest centred one of that shape
} Placement;

// Fails, with cause and remedy, for an image that is too small or too narrow.
bool bucket_place(const BucketRule *rule, int width, int height, Placement *placement, Error *error);
