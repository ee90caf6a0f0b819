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

Rect bucket_base(const BucketRule *rule, int resolution) {
    return rule->base_width ? (Rect){.width = rule->base_width, .height = rule->base_height}
                            : (Rect){.width = resolution, .height = resolution};
}

static int64_t longest_side(const BucketRule *rule, Size base) {
    return rule->max_side_px ? max_i64(round_down(rule->max_side_px, rule->step_px), base.wide) : INT64_MAX;
}

// Among the base and the sizes that have one side as long as the area allows, given the other.
static Size nearest_by_area(const BucketRule *rule, Size base, Size image) {
    Size best = base;
    int64_t area = best.wide * best.tall, step = rule->step_px;
    int64_t shortest = rule->min_side_px <= best.tall ? rule->min_side_px : 0,
            longest = longest_side(rule, base);
    for (int64_t side = step;
         side * step <= area && side * side <= area * BUCKET_MAX_ASPECT && side <= longest; side += step) {
        Size size = landscape(side, min_i64(round_down(area / side, step), longest));
        if (size.wide <= size.tall * BUCKET_MAX_ASPECT && size.tall >= shortest &&
            misfit(size, image) < misfit(best, image))
            best = size;
    }
    return best;
}

static Size nearest_full_bucket(const BucketRule *rule, Size base, Size image) {
    if (!rule->enabled)
        return base;
    if (rule->resolution_type == RESOLUTION_AREA)
        return nearest_by_area(rule, base, image);
    int64_t tall = base.tall;
    int64_t beyond = round_down(tall * image.wide / image.tall - tall + rule->step_px / 2, rule->step_px);
    return (Size){min_i64(tall + beyond, min_i64(tall * BUCKET_MAX_ASPECT, longest_side(rule, base))), tall};
}

static Size choose_bucket(const BucketRule *rule, Size base, Size full, Size image) {
    Size largest = rule->resolution_type == RESOLUTION_SHORT_SIDE ? full : base;
    Size own = {round_down(image.wide, rule->step_px), round_down(image.tall, rule->step_px)};
    own.wide = min_i64(own.wide, own.tall * BUCKET_MAX_ASPECT);
    bool fits = own.wide * own.tall <= largest.wide * largest.tall && own.wide <= longest_side(rule, base);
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
    Rect best = {.width = width, .height = height};
    double least = INFINITY;
    for (int64_t i = 0; i < rule->aspects.count; i++) {
        double distance = fabs(log(rule->aspects.items[i] * height / width));
        if (distance < least)
            best = (Rect){.width = (int)lround(rule->aspects.items[i] * UNIT), .height = UNIT};
        least = fmin(least, distance);
    }
    return best;
}

static bool check_limits(const BucketRule *rule, int width, int height, Error *error) {
    Size image = landscape(width, height);
    double aspect = (double)width / height;
    if (image.wide * image.tall < rule->minimum_area)
        return fail(error,
                    "too small: %dx%d is under the description's minimum_image_size; lower that to use it",
                    width, height);
    if (aspect < rule->minimum_aspect || (rule->maximum_aspect != 0 && aspect > rule->maximum_aspect))
        return fail(error,
                    "too narrow: %dx%d is outside the description's aspect ratios; widen them to use it",
                    width, height);
    if (image.tall < rule->minimum_px)
        return fail(error,
                    "too small: %dx%d has a side under %d pixels; lower --minimum-image-size to use it",
                    width, height, (int)rule->minimum_px);
    return image.wide <= image.tall * IMAGE_MAX_ASPECT ||
           fail(error, "too narrow: %dx%d is beyond %d:1; crop it, or cut it into parts", width, height,
                IMAGE_MAX_ASPECT);
}

bool bucket_place(const BucketRule *rule, int resolution, int width, int height, Placement *placement,
                  Error *error) {
    if (!check_limits(rule, width, height, error))
        return false;
    Rect upright_base = bucket_base(rule, resolution);
    Rect shape = rule->enabled ? allowed_shape(rule, width, height) : upright_base;
    Rect part = centre_crop(width, height, shape.width, shape.height);
    Size base = landscape(upright_base.width, upright_base.height);
    Size bucket =
        choose_bucket(rule, base, nearest_full_bucket(rule, base, landscape(shape.width, shape.height)),
                      landscape(part.width, part.height));
    if (bucket.tall == 0)
        return fail(error,
                    "too small: %dx%d fills no bucket in steps of %d pixels; add --upscale, or lower "
                    "--bucket-reso-steps",
                    width, height, (int)rule->step_px);
    placement->width = (int)(shape.width >= shape.height ? bucket.wide : bucket.tall);
    placement->height = (int)(shape.width >= shape.height ? bucket.tall : bucket.wide);
    placement->crop = centre_crop(width, height, placement->width, placement->height);
    return true;
}
