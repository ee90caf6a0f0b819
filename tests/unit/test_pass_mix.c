#include "base/memory.h"
#include "train/pass_mix.h"

#include "tests/unit/support.h"

#include <math.h>

static void leftovers_of_each_bucket_take_passes_of_their_own(void **state) {
    (void)state;
    OrderItem items[] = {{0, 4}, {0, 3}, {1, 1}};
    TrainData data = {.bucket_count = 2, .items = items, .order = {items, .item_count = COUNT_OF(items)}};
    assert_true(pass_mix_count_ratio(&data, 1) == 1);
    // 4, 2 and 1 samples of one bucket and 1 of the other, where two full passes would do.
    assert_true(pass_mix_count_ratio(&data, 4) == 2);
}

static void a_pass_pads_its_captions_to_the_longest(void **state) {
    (void)state;
    TransformerConfig config = {.architecture = &(Architecture){0}};
    TrainData data = {.samples.count = 2,
                      .config = &config,
                      .largest = {160, 160},
                      .text_lengths = (int64_t[]){20, 100},
                      .first_lengths = (int64_t[]){0, 1, 2},
                      .longest_text = 100};
    // 100 image tokens. Three of the four pairs hold the long caption.
    assert_true(fabs(pass_mix_token_ratio(&data, 2) - (100 + 80.0) / (100 + 60)) < 1e-9);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(leftovers_of_each_bucket_take_passes_of_their_own),
                                       cmocka_unit_test(a_pass_pads_its_captions_to_the_longest)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
