#include "base/memory.h"
#include "base/random.h"
#include "dataset/samples/buckets.h"

#include <string.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

enum { TRIALS = 20000 };

static Placement place(BucketRule rule, int resolution, int width, int height) {
    Placement placement;
    Error error;
    assert_true(bucket_place(&rule, resolution, width, height, &placement, &error));
    return placement;
}

static void known_sizes(void **state) {
    (void)state;
    static const struct {
        int resolution;
        BucketRule rule;
        int width, height;
        Placement expected;
    } cases[] = {
        {1024,
         {64, 64, true, .upscale = false},
         3000,
         2000,
         {1216, 832, {38, 0, 2923, 2000}}}, // as in kohya's trainer
        {1024, {64, 64, true, .upscale = false}, 1080, 1920, {768, 1344, {0, 15, 1080, 1890}}},
        {1024, {64, 64, true, .upscale = false}, 600, 400, {576, 384, {0, 0, 600, 400}}},
        {1024, {64, 64, true, .upscale = true}, 600, 400, {1216, 832, {7, 0, 585, 400}}},
        {1024, {64, 64, true, .upscale = false}, 8000, 1000, {2048, 512, {2000, 0, 4000, 1000}}},
        {720, {64, 64, true, .upscale = false}, 900, 900, {720, 720, {0, 0, 900, 900}}},
        {32, {64, 1, true, .upscale = false}, 64, 48, {32, 32, {8, 0, 48, 48}}},
        {64, {16, 1, true, .upscale = false}, 200, 120, {80, 48, {0, 0, 200, 120}}},
        {64, {16, 1, true, .upscale = true}, 1, 1, {64, 64, {0, 0, 1, 1}}},
        {1024,
         {64, .enabled = true, .max_side_px = 1024},
         3000,
         2000,
         {1024, 704, {45, 0, 2909, 2000}}}, // kohya's default
        {1024, {64, .enabled = true, .min_side_px = 896}, 4000, 2000, {1152, 896, {714, 0, 2571, 2000}}},
        {1024, {64, .enabled = false}, 3000, 2000, {1024, 1024, {500, 0, 2000, 2000}}},
        {1024, {64, .enabled = false}, 600, 400, {384, 384, {100, 0, 400, 400}}},
        {512, {64, .base_width = 512, .base_height = 768}, 3000, 2000, {512, 768, {833, 0, 1333, 2000}}},
        {512,
         {64, .enabled = true, .resolution_type = RESOLUTION_SHORT_SIDE},
         3000,
         2000,
         {768, 512, {0, 0, 3000, 2000}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Placement placement = place(cases[i].rule, cases[i].resolution, cases[i].width, cases[i].height);
        assert_memory_equal(&placement, &cases[i].expected, sizeof placement);
    }
}

static void unusable_sizes_say_why(void **state) {
    (void)state;
    static const struct {
        int minimum_px, width, height;
        const char *why;
    } cases[] = {{64, 1, 1, "--minimum-image-size"},
                 {64, 800, 63, "--minimum-image-size"},
                 {1, 30000, 40, "too narrow"},
                 {1, 100, 801, "too narrow"},
                 {1, 63, 63, "--upscale"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Placement placement;
        Error error;
        BucketRule rule = {64, cases[i].minimum_px, .enabled = true};
        assert_false(bucket_place(&rule, 1024, cases[i].width, cases[i].height, &placement, &error));
        assert_non_null(strstr(error.message, cases[i].why));
    }
}

static void check_placement(BucketRule rule, int resolution, int width, int height, Placement got) {
    Rect crop = got.crop;
    bool is_full_square = got.width == resolution && got.height == resolution;
    assert_true(is_full_square || (got.width % rule.step_px == 0 && got.height % rule.step_px == 0));
    assert_in_range(got.width * got.height, 1, resolution * resolution);
    assert_true(max_i64(got.width, got.height) <= min_i64(got.width, got.height) * BUCKET_MAX_ASPECT);
    assert_true(crop.width == width || crop.height == height);
    assert_in_range(width - crop.width - 2 * crop.x, 0, 1);
    assert_in_range(height - crop.height - 2 * crop.y, 0, 1);
    assert_true(crop.x >= 0 && crop.y >= 0);
    // The shapes agree to half a pixel of the crop.
    assert_true(2 * llabs((long long)crop.width * got.height - (long long)crop.height * got.width) <=
                max_i64(got.width, got.height));
    assert_true(rule.upscale || (crop.width >= got.width && crop.height >= got.height));
}

static void every_placement_keeps_the_rules(void **state) {
    (void)state;
    for (int trial = 0; trial < TRIALS; trial++) {
        Random random = random_stream(1, RANDOM_CROP, (uint64_t)trial);
        int resolution = 16 + 16 * (int)random_below(&random, 96);
        BucketRule rule = {16 + 16 * random_below(&random, 8), 1, .enabled = true, .upscale = trial % 2};
        int shorter = (int)rule.step_px + (int)random_below(&random, 2 * (int64_t)resolution);
        int longer = shorter + (int)random_below(&random, (int64_t)shorter * (trial % 3 ? 1 : 7));
        Placement wide = place(rule, resolution, longer, shorter),
                  tall = place(rule, resolution, shorter, longer);
        check_placement(rule, resolution, longer, shorter, wide);
        check_placement(rule, resolution, shorter, longer, tall);
        assert_true(wide.width == tall.height && wide.height == tall.width);

        // An image of a bucket's size is not resampled.
        Placement same = {wide.width, wide.height, {0, 0, wide.width, wide.height}};
        Placement again = place(rule, resolution, wide.width, wide.height);
        assert_memory_equal(&again, &same, sizeof same);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(known_sizes),
                                       cmocka_unit_test(unusable_sizes_say_why),
                                       cmocka_unit_test(every_placement_keeps_the_rules)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
