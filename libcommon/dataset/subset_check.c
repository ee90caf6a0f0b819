// The checks of a subset's settings that an option table cannot state.
#include "dataset/subset.h"

#include "base/encoding.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static bool check_unit(const char *flag, int64_t value, Error *error) {
    return value % BUCKET_UNIT_PX == 0 ||
           fail_usage(error, "%s %" PRId64 " is not a multiple of %d; try %" PRId64, flag, value,
                      BUCKET_UNIT_PX, round_up(value, BUCKET_UNIT_PX));
}

static int compare_integers(const void *a, const void *b) {
    return (int)(*(const int64_t *)a - *(const int64_t *)b);
}

static bool sort_resolutions(IntList *list, Pool *pool, Error *error) {
    IntList given = *list;
    if (given.count == 0)
        return fail_usage(error, "--resolution is empty; give a number such as 1024");
    *list = (IntList){pool_keep(pool, NEW(int64_t, given.count)), 0};
    memcpy(list->items, given.items, (size_t)given.count * sizeof *list->items);
    qsort(list->items, (size_t)given.count, sizeof *list->items, compare_integers);
    for (int64_t i = 0; i < given.count; i++) {
        if (!check_unit("--resolution", list->items[i], error))
            return false;
        if (i == 0 || list->items[i] != list->items[list->count - 1])
            list->items[list->count++] = list->items[i];
    }
    return true;
}

// Its resolution is the side of a square of about its area.
static bool take_base_size(Subset *subset, Error *error) {
    char *end;
    int64_t width = strtoll(subset->base_size, &end, 10),
            height = *end == 'x' ? strtoll(end + 1, &end, 10) : 0;
    int64_t shorter = min_i64(width, height), longer = max_i64(width, height);
    if (*end || shorter < BUCKET_UNIT_PX || shorter > MAX_RESOLUTION ||
        longer > shorter * BUCKET_MAX_ASPECT || width * height > (int64_t)MAX_RESOLUTION * MAX_RESOLUTION)
        return fail_usage(error,
                          "--base-size %.40s is not WxH within %d:1 and an area of %d x %d; try 1024x768",
                          subset->base_size, BUCKET_MAX_ASPECT, MAX_RESOLUTION, MAX_RESOLUTION);
    subset->buckets.base_width = (int)width;
    subset->buckets.base_height = (int)height;
    subset->buckets.resolution_type = RESOLUTION_AREA;
    subset->resolutions.items[0] = (int64_t)sqrt((double)(width * height)) / BUCKET_UNIT_PX * BUCKET_UNIT_PX;
    subset->resolutions.count = 1;
    return check_unit("--base-size", width, error) && check_unit("--base-size", height, error);
}

// So that a prompt gives the tokens that the same text gives from a file.
static bool clean_text(const char *flag, const char **text, Pool *pool, Error *error) {
    char *clean;
    if (!*text)
        return true;
    if (!text_decode_utf8(*text, (int64_t)strlen(*text), &clean, error))
        return fail_usage(error, "%s is not valid text; type it in UTF-8", flag);
    text_trim(clean);
    *text = pool_keep(pool, clean);
    return true;
}

bool subset_normalize(Subset *subset, Pool *pool, Error *error) {
    CaptionRule *captions = &subset->captions;

    if (subset->validation_split > 1 && subset->validation_split != floor(subset->validation_split))
        return fail_usage(
            error, "--validation-split %g is neither a fraction nor a count; give one such as 0.1 or 20",
            subset->validation_split);
    if (captions->strategy == CAPTIONS_FROM_PROMPT && !captions->instance_prompt)
        return fail_usage(error, "the caption strategy is instanceprompt, and there is no prompt; give %s",
                          subset->regularization ? "--class-prompt" : "--instance-prompt");
    return sort_resolutions(&subset->resolutions, pool, error) &&
           check_unit("--bucket-reso-steps", subset->buckets.step_px, error) &&
           (!subset->base_size || take_base_size(subset, error)) &&
           clean_text("--instance-prompt", &captions->instance_prompt, pool, error) &&
           clean_text("--trigger-word", &captions->trigger_word, pool, error) &&
           clean_text("--caption-prefix", &captions->prefix, pool, error) &&
           clean_text("--caption-suffix", &captions->suffix, pool, error);
}
