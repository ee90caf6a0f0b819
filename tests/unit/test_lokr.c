#include "adapters/lokr.h"
#include "adapters/patterns.h"

#include "tests/unit/support.h"

// From LyCORIS's factorization() and LokrModule.
static void layers_get_lycoris_shapes(void **state) {
    (void)state;
    static const struct {
        int64_t outputs, inputs, factor, rank, w1_rows, w1_cols;
        bool is_whole;
    } cases[] = {
        {3072, 15360, -1, 16, 48, 120, false}, {3072, 3072, -1, 31, 48, 48, false},
        {3072, 3072, -1, 32, 48, 48, true},    {3072, 3072, 16, 95, 16, 16, false},
        {3072, 3072, 16, 96, 16, 16, true},    {12288, 3072, 10, 4, 8, 8, false},
        {3840, 3072, 256, 4, 15, 12, false},   {127, 64, 16, 4, 1, 4, false},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        AdapterLayer layer = {(char[]){"proj_out"}, cases[i].inputs, .outputs = cases[i].outputs};
        lokr_choose_shape(&layer, cases[i].factor, cases[i].rank, false);
        assert_int_equal(layer.kronecker.w1_rows, cases[i].w1_rows);
        assert_int_equal(layer.kronecker.w1_cols, cases[i].w1_cols);
        assert_int_equal(layer.kronecker.w2_rows, cases[i].outputs / cases[i].w1_rows);
        assert_int_equal(layer.rank, cases[i].is_whole ? 0 : cases[i].rank);
    }
}

static const PatternSyntax syntax = {"--flag", "a=1", 0, 100, false};

static void a_pattern_reads_alike_however_it_is_spaced(void **state) {
    (void)state;
    static const char *const texts[] = {"to_q,to_k=8,attn.*=0.5", " to_q, to_k = 8 ; attn.* =5e-1,",
                                        "to_q to_k=8\nattn.*=.5"};
    for (int i = 0; i < COUNT_OF(texts); i++) {
        LayerPattern pattern;
        assert_true(layer_pattern_parse(&syntax, texts[i], &pattern, &(Error){0}));
        assert_true(layer_pattern_value(&pattern, "transformer_blocks.0.ff.net.2", -1) == -1);
        assert_false(layer_pattern_check_used(&syntax, &pattern, &(Error){0}));
        assert_true(layer_pattern_value(&pattern, "transformer_blocks.0.attn.to_k", -1) == 8);
        assert_true(layer_pattern_value(&pattern, "transformer_blocks.0.attn.to_v", -1) == 0.5);
        assert_true(layer_pattern_check_used(&syntax, &pattern, &(Error){0}));
        layer_pattern_release(&pattern);
    }
}

static void a_pattern_without_a_plain_number_is_refused(void **state) {
    (void)state;
    static const char *const texts[] = {"to_q",     "to_q=",   "=1",          "to_q=1x", "to_q=0,5,to_k=1",
                                        "to_q=nan", "to_q=-1", "to_q=1,to_k", "to_q=101"};
    for (int i = 0; i < COUNT_OF(texts); i++) {
        LayerPattern pattern;
        assert_false(layer_pattern_parse(&syntax, texts[i], &pattern, &(Error){0}));
        layer_pattern_release(&pattern);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layers_get_lycoris_shapes),
        cmocka_unit_test(a_pattern_reads_alike_however_it_is_spaced),
        cmocka_unit_test(a_pattern_without_a_plain_number_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
