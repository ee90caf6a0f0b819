// Which bucket an image goes to, and which part of it fills that bucket.
#pragma once

#include "cli/options.h"
#include "image/image.h"
#include "models/latent_grid.h"

// A bucket's sides are multiples of BUCKET_UNIT_PX, so that it holds whole tokens.
enum { BUCKET_UNIT_PX = TOKEN_PX, BUCKET_MAX_ASPECT = 4, IMAGE_MAX_ASPECT = 2 * BUCKET_MAX_ASPECT };

// Whether a resolution is the square root of a bucket's area, or its shorter side.
typedef enum { RESOLUTION_AREA, RESOLUTION_SHORT_SIDE } ResolutionType;

// The base bucket is resolution x resolution. A full bucket has about its area in another shape, and an image
// that is too small for one gets a smaller bucket. A limit of 0 is no limit.
typedef struct {
    int64_t step_px;    // a multiple of BUCKET_UNIT_PX
    int64_t minimum_px; // of an image's shorter side
    bool enabled;       // if not, every bucket has the base's shape
    bool upscale;       // small images get full buckets too
    ResolutionType resolution_type;
    int base_width, base_height;      // in place of resolution x resolution; or 0
    int64_t min_side_px, max_side_px; // of full buckets; the base itself is always allowed
    DoubleList aspects;               // the only shapes, as width / height; or none
    int64_t minimum_area;             // of an image; only a dataset description sets this and the next two
    double minimum_aspect, maximum_aspect;
} BucketRule;

typedef struct {
    int width, height; // an area of at most the base's, and without `upscale` no larger than the crop
    Rect crop;         // the largest centred one of that shape
} Placement;

// The base bucket's size.
Rect bucket_base(const BucketRule *rule, int resolution);

// Fails, with cause and remedy, for an image that is too small or too narrow.
bool bucket_place(const BucketRule *rule, int resolution, int width, int height, Placement *placement,
                  Error *error);
