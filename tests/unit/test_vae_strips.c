// The autoencoder in strips gives what it gives in one piece, which tests/parity/ compares with diffusers.
#include "base/memory.h"
#include "engine/runtime.h"
#include "model_files/source.h"
#include "models/vae/vae.h"
#include "tests/unit/support.h"

#include <math.h>

// In latent pixels. Every level has several strips, the last of them shorter, and some begin on odd rows.
enum { ROWS = 37, COLS = 2 };

typedef struct {
    void (*build)(Graph *g, const VaeConfig *config, int64_t height, int64_t width);
    const char *input, *output;
    int64_t input_count, output_count;
} Half;

static const char *const models[] = {"tests/data/random-dev", "tests/data/random-krea2",
                                     "tests/data/random-qwen-image-2.1"};

static void compare_strips_with_whole(const char *model, bool decodes) {
    Error error;
    ModelSource *source;
    const JsonFile *file;
    const TensorFiles *files;
    VaeConfig config;
    Runtime *runtime;
    assert_true(model_source_open(&(ModelOptions){.model = model}, &source, &error));
    const VaeBuilder *builder = &vae_builders[model_source_family(source)->vae];
    assert_true(model_source_config(source, "vae", &file, &error));
    assert_true(builder->read_config(file, &config, &error));
    int64_t height = ROWS * vae_reduction(&config), width = COLS * vae_reduction(&config);
    int64_t pixel_values = height * width * config.pixel_channels,
            latent_values = config.latent_channels * ROWS * COLS;
    Half half = decodes
                    ? (Half){builder->build_decoder, "latents", "pixels", latent_values, pixel_values}
                    : (Half){builder->build_encoder, "pixels", "moments", pixel_values, 2 * latent_values};
    assert_true(model_source_tensors(source, "vae", &files, &error));
    assert_true(runtime_open(&(RuntimeOptions){.device = "cpu", .mixed_precision = "no", .threads = 1},
                             &runtime, &error));
    Graph *graphs[2];
    for (int i = 0; i < 2; i++) {
        config.strip_pixels = i ? 1 : height * width;
        graphs[i] = runtime_graph(runtime, "vae");
        half.build(graphs[i], &config, height, width);
    }
    assert_true(runtime_bind(runtime, "vae", files, &error));
    assert_true(runtime_plan(runtime, &(RuntimeNeeds){0}, &error));
    assert_true(runtime_start(runtime, &error));
    // The rows that convolutions compute and drop show that there are strips.
    assert_true(runtime_flops(runtime, graphs[1]) > 1.02 * runtime_flops(runtime, graphs[0]));

    // The slope gives each strip moments of its own.
    float *in = NEW(float, half.input_count), *out = NEW(float, 2 * half.output_count);
    for (int64_t i = 0; i < half.input_count; i++)
        in[i] = sinf((float)(i * i % 1009)) + 3 * (float)i / (float)half.input_count;
    for (int i = 0; i < 2; i++) {
        assert_true(runtime_write(runtime, graphs[i], half.input, in, DTYPE_F32, &error));
        assert_true(runtime_run(runtime, graphs[i], &error));
        assert_true(
            runtime_read(runtime, graphs[i], half.output, out + i * half.output_count, DTYPE_F32, &error));
    }
    for (int64_t i = 0; i < half.output_count; i++)
        assert_true(fabsf(out[i] - out[half.output_count + i]) < 1e-4F);
    free(in);
    free(out);
    runtime_close(runtime);
    model_source_close(source);
}

static void the_encoder_is_exact(void **state) {
    (void)state;
    for (int i = 0; i < COUNT_OF(models); i++)
        compare_strips_with_whole(models[i], false);
}

static void the_decoder_is_exact(void **state) {
    (void)state;
    for (int i = 0; i < COUNT_OF(models); i++)
        compare_strips_with_whole(models[i], true);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_encoder_is_exact),
                                       cmocka_unit_test(the_decoder_is_exact)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
