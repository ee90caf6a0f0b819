#include "prepare/buckets.h"

#include "base/memory.h"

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

// Among the square and the sizes that have one side as long as the area allows, given the other.
static Size nearest_full_bucket(const BucketRule *rule, Size image) {
    int64_t area = (int64_t)rule->resolution * rule->resolution, step = rule->step_px;
    Size best = {rule->resolution, rule->resolution};
    for (int64_t side = step; side * step <= area && side * side <= area * BUCKET_MAX_ASPECT; side += step) {
        int64_t other = round_down(area / side, step);
        Size size = {max_i64(side, other), min_i64(side, other)};
        if (size.wide <= size.tall * BUCKET_MAX_ASPECT && misfit(size, image) < misfit(best, image))
            best = size;
    }
    return best;
}

static Size choose_bucket(const BucketRule *rule, Size image) {
    Size full = nearest_full_bucket(rule, image);
    Size own = {round_down(image.wide, rule->step_px), round_down(image.tall, rule->step_px)};
    own.wide = min_i64(own.wide, own.tall * BUCKET_MAX_ASPECT);
    bool is_small_bucket = own.wide == image.wide && own.tall == image.tall &&
                           own.wide * own.tall <= (int64_t)rule->resolution * rule->resolution;
    if (rule->upscale || (image.wide >= full.wide && image.tall >= full.tall && !is_small_bucket))
        return full;
    if (own.wide * own.tall <= (int64_t)rule->resolution * rule->resolution)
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

bool bucket_place(const BucketRule *rule, int width, int height, Placement *placement, Error *error) {
    Size image = {max_i64(width, height), min_i64(width, height)};
    if (image.tall < rule->minimum_px)
        return fail(error,
                    "too small: %dx%d has a side under %d pixels; lower --minimum-image-size to use it",
                    width, height, rule->minimum_px);
    if (image.wide > image.tall * IMAGE_MAX_ASPECT)
        return fail(error, "too narrow: %dx%d is beyond %d:1; crop it, or cut it into parts", width, height,
                    IMAGE_MAX_ASPECT);
    Size bucket = choose_bucket(rule, image);
    if (bucket.tall == 0)
        return fail(error,
                    "too small: %dx%d fills no bucket in steps of %d pixels; add --upscale, or lower "
                    "--bucket-reso-steps",
                    width, height, rule->step_px);
    placement->width = (int)(width >= height ? bucket.wide : bucket.tall);
    placement->height = (int)(width >= height ? bucket.tall : bucket.wide);
    placement->crop = centre_crop(width, height, placement->width, placement->height);
    return true;
}
