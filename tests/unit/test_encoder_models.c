// The encoders' configs, inputs and precision. tests/parity/ compares their graphs with PyTorch.
#include "base/memory.h"
#include "engine/runtime.h"
#include "model_files/source.h"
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

static EncoderConfig read_qwen3(const char *text) {
    Error error;
    JsonFile file;
    EncoderConfig config;
    assert_ok(json_file_parse("config.json", text, (int64_t)strlen(text), &file, &error));
    assert_ok(qwen3_builder.read_config(&file, &config, &error));
    json_file_close(&file);
    return config;
}

static void qwen3_reads_the_configs_of_transformers_4_and_5(void **state) {
    (void)state;
    EncoderConfig old =
        read_qwen3("{\"model_type\": \"qwen3\", \"rope_theta\": 1000000, \"rope_scaling\": null}");
    assert_true(old.rope_theta == 1e6 && old.has_qk_norm);
    EncoderConfig new = read_qwen3("{\"model_type\": \"qwen3\", \"hidden_size\": 2560, \"rope_parameters\": "
                                   "{\"rope_theta\": 5e6, \"rope_type\": \"default\"}}");
    assert_true(new.rope_theta == 5e6 && new.head_size == 128);
    EncoderConfig llama =
        read_qwen3("{\"model_type\": \"llama\", \"hidden_size\": 576, \"num_attention_heads\": 9}");
    assert_true(llama.rope_theta == 1e4 && llama.head_size == 64 && llama.key_heads == 9 &&
                !llama.has_qk_norm);
}

// One token's first feature, after the 27 layers that klein takes of its small encoder.
static float first_feature_after_layers(float embedded, const char *precision) {
    enum { WIDTH = 16, HEAD_SIZE = 16, STATES = 3 };
    Error error;
    ModelSource *source;
    const JsonFile *file;
    const TensorFiles *files;
    EncoderConfig config;
    Runtime *r;
    const LanguageModel *model = qwen3_builder.language_model;
    assert_ok(model_source_open(&(ModelOptions){.model = "tests/data/random-klein"}, &source, &error));
    const Family *family = model_source_family(source);
    assert_ok(model_source_config(source, "text_encoder", &file, &error) &&
              model_source_tensors(source, "text_encoder", &files, &error) &&
              qwen3_builder.read_config(file, &config, &error) &&
              model->choose_states(family, family->encoders, file->path, &config, &error) &&
              runtime_open(&(RuntimeOptions){"cpu", precision, .threads = 1}, &r, &error));
    assert_true(config.width == WIDTH && config.head_size == HEAD_SIZE && config.state_count == STATES);
    Graph *g = runtime_graph(r, "text_encoder");
    model->build(g, &config, 1, 1);
    float embeddings[WIDTH] = {embedded}, angles[HEAD_SIZE], states[STATES][WIDTH];
    model->fill_angles(&config, 1, angles);
    assert_ok(runtime_bind(r, "text_encoder", files, &error) && runtime_plan(r, &(RuntimeNeeds){0}, &error) &&
              runtime_start(r, &error) && runtime_write(r, g, "embeddings", embeddings, DTYPE_F32, &error) &&
              runtime_write(r, g, "length", &(int32_t){1}, DTYPE_I32, &error) &&
              runtime_write(r, g, "angles", angles, DTYPE_F32, &error) && runtime_run(r, g, &error) &&
              runtime_read(r, g, "states", states, DTYPE_F32, &error));
    runtime_close(r);
    model_source_close(source);
    return states[STATES - 1][0];
}

static void qwen3_keeps_small_terms_beside_a_huge_feature(void **state) {
    (void)state;
    // Here bf16's step is 1. The layers add up to more than that, but each of them adds less than half.
    float exact = first_feature_after_layers(192, "no");
    assert_true(fabsf(exact - 192) > 1);
    assert_true(fabsf(first_feature_after_layers(192, "bf16") - exact) <= 0.5F);
    assert_true(fabsf(first_feature_after_layers(1e5F, "fp16") - 1e5F) < 100);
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
                                       cmocka_unit_test(qwen3_reads_the_configs_of_transformers_4_and_5),
                                       cmocka_unit_test(qwen3_keeps_small_terms_beside_a_huge_feature),
                                       cmocka_unit_test(vae_deviation_is_clamped_but_keeps_nan)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
