// The parts of the encoders that run on the host. tests/parity/ compares their graphs with PyTorch.
#include "base/memory.h"
#include "models/encoders/encoder.h"
#include "models/vae/vae.h"
#include "tests/unit/support.h"

#include <math.h>

// The boundaries are those of transformers' T5Attention._relative_position_bucket.
static void t5_buckets_begin_where_transformers_do(void **state) {
    (void)state;
    enum { TOKENS = 512 };
    static const int starts[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91, TOKENS};
    int32_t buckets[2 * TOKENS - 1];
    t5_builder.fill_indices(&(EncoderConfig){.buckets = 32, .max_distance = 128}, NULL, TOKENS, buckets);
    for (int bucket = 0; bucket < COUNT_OF(starts) - 1; bucket++) {
        for (int distance = starts[bucket]; distance < starts[bucket + 1]; distance++) {
            assert_int_equal(buckets[TOKENS - 1 - distance], bucket);
            assert_int_equal(buckets[TOKENS - 1 + distance], distance ? 16 + bucket : 0);
        }
    }
}

static void clip_pools_at_the_first_end_token(void **state) {
    (void)state;
    static const int32_t ids[] = {7, 2, 5, 9, 5, 9};
    int32_t end;
    clip_builder.fill_indices(&(EncoderConfig){.end_id = 5}, ids, COUNT_OF(ids), &end);
    assert_int_equal(end, 2);
    // An id of 2 is the published configs' mistake, and means the largest.
    clip_builder.fill_indices(&(EncoderConfig){.end_id = 2}, ids, COUNT_OF(ids), &end);
    assert_int_equal(end, 3);
}

static void vae_deviation_is_clamped_but_keeps_nan(void **state) {
    (void)state;
    assert_float_equal(vae_deviation(2), 2.7182818, 1e-6);
    assert_float_equal(vae_deviation(100), 22026.466, 1e-2);
    assert_float_equal(vae_deviation(-100) * 1e7F, 3.0590232, 1e-5);
    assert_true(isnan(vae_deviation(NAN)));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(t5_buckets_begin_where_transformers_do),
                                       cmocka_unit_test(clip_pools_at_the_first_end_token),
                                       cmocka_unit_test(vae_deviation_is_clamped_but_keeps_nan)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
