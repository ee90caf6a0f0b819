#include "dataset/samples/buckets.h"

#include "base/memory.h"

#include <math.h>

// The search is for landscape images; portraits are mirrored, so that both get the same treatment.
typedef struct {
    int64_t wide, tall;
} Size;

static int64_t round_down(int64_t value, int64_t multiple) {
    return value / multiple * multiple;
}

// The factor by which two shapes differ, at least 1: what filling one with the other crops away.
static double misfit(Size a, Size b) {
    int64_t left = a.wide * b.tall, right = b.wide * a.tall;
    return (double)max_i64(left, right) / (double)min_i64(left, right);
}

static Size landscape(int64_t width, int64_t height) {
    return (Size){max_i64(width, height), min_i64(width, height)};
}

static Size base_size(const BucketRule *rule) {
    return rule->base_width ? landscape(rule->base_width, rule->base_height)
                            : (Size){rule->resolution, rule->resolution};
}

static int64_t longest_side(const BucketRule *rule) {
    return rule->max_side_px ? max_i64(round_down(rule->max_side_px, rule->step_px), base_size(rule).wide)
                             : INT64_MAX;
}

// Among the base and the sizes that have one side as long as the area allows, given the other.
static Size nearest_by_area(const BucketRule *rule, Size image) {
    Size best = base_size(rule);
    int64_t area = best.wide * best.tall, step = rule->step_px;
    int64_t shortest = rule->min_side_px <= best.tall ? rule->min_side_px : 0, longest = longest_side(rule);
    for (int64_t side = step;
         side * step <= area && side * side <= area * BUCKET_MAX_ASPECT && side <= longest; side += step) {
        Size size = landscape(side, min_i64(round_down(area / side, step), longest));
        if (size.wide <= size.tall * BUCKET_MAX_ASPECT && size.tall >= shortest &&
            misfit(size, image) < misfit(best, image))
            best = size;
    }
    return best;
}

static Size nearest_full_bucket(const BucketRule *rule, Size image) {
    if (rule->base_only)
        return base_size(rule);
    if (!rule->by_short_side)
        return nearest_by_area(rule, image);
    int64_t tall = rule->resolution;
    int64_t beyond = round_down(tall * image.wide / image.tall - tall + rule->step_px / 2, rule->step_px);
    return (Size){min_i64(tall + beyond, min_i64(tall * BUCKET_MAX_ASPECT, longest_side(rule))), tall};
}

static Size choose_bucket(const BucketRule *rule, Size full, Size image) {
    Size largest = rule->by_short_side ? full : base_size(rule);
    Size own = {round_down(image.wide, rule->step_px), round_down(image.tall, rule->step_px)};
    own.wide = min_i64(own.wide, own.tall * BUCKET_MAX_ASPECT);
    bool fits = own.wide * own.tall <= largest.wide * largest.tall && own.wide <= longest_side(rule);
    bool is_small_bucket = own.wide == image.wide && own.tall == image.tall && fits;
    if (rule->upscale || (image.wide >= full.wide && image.tall >= full.tall && !is_small_bucket))
        return full;
    if (fits)
        return own;
    // Large enough in area, but short of the full bucket on one side.
    return (Size){min_i64(own.wide, round_down(full.wide, rule->step_px)),
                  min_i64(own.tall, round_down(full.tall, rule->step_px))};
}

static Rect centre_crop(int64_t width, int64_t height, int64_t bucket_width, int64_t bucket_height) {
    int64_t kept_width = min_i64(width, (height * bucket_width + bucket_height / 2) / bucket_height);
    int64_t kept_height = min_i64(height, (width * bucket_height + bucket_width / 2) / bucket_width);
    kept_width = max_i64(kept_width, 1);
    kept_height = max_i64(kept_height, 1);
    return (Rect){(int)(width - kept_width) / 2, (int)(height - kept_height) / 2, (int)kept_width,
                  (int)kept_height};
}

// The shape that the image is to be cut to: its own, unless the rule allows only some.
static Rect allowed_shape(const BucketRule *rule, int width, int height) {
    enum { UNIT = 10000 };
    if (rule->base_only)
        return (Rect){.width = rule->base_width ? rule->base_width : 1,
                      .height = rule->base_width ? rule->base_height : 1};
    Rect best = {.width = width, .height = height};
    double least = INFINITY;
    for (int64_t i = 0; i < rule->aspect_count; i++) {
        double distance = fabs(log(rule->aspects[i] * height / width));
        if (distance < least)
            best = (Rect){.width = (int)lround(rule->aspects[i] * UNIT), .height = UNIT};
        least = fmin(least, distance);
    }
    return best;
}

bool bucket_place(const BucketRule *rule, int width, int height, Placement *placement, Error *error) {
    Size image = landscape(width, height);
    if (image.tall < rule->minimum_px)
        return fail(error,
                    "too small: %dx%d has a side under %d pixels; lower --minimum-image-size to use it",
                    width, height, rule->minimum_px);
    if (image.wide > image.tall * IMAGE_MAX_ASPECT)
        return fail(error, "too narrow: %dx%d is beyond %d:1; crop it, or cut it into parts", width, height,
                    IMAGE_MAX_ASPECT);
    Rect shape = allowed_shape(rule, width, height),
         part = centre_crop(width, height, shape.width, shape.height);
    Size bucket = choose_bucket(rule, nearest_full_bucket(rule, landscape(shape.width, shape.height)),
                                landscape(part.width, part.height));
    if (bucket.tall == 0)
        return fail(error,
                    "too small: %dx%d fills no bucket in steps of %d pixels; add --upscale, or lower "
                    "--bucket-reso-steps",
                    width, height, rule->step_px);
    placement->width = (int)(shape.width >= shape.height ? bucket.wide : bucket.tall);
    placement->height = (int)(shape.width >= shape.height ? bucket.tall : bucket.wide);
    placement->crop = centre_crop(width, height, placement->width, placement->height);
    return true;
}
