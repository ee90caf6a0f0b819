// The autoencoder in strips gives what it gives in one piece, which tests/parity/ compares with diffusers.
#include "base/memory.h"
#include "engine/runtime.h"
#include "model_files/source.h"
#include "models/vae/vae.h"
#include "tests/unit/support.h"

#include <math.h>

// Every level has several strips, the last of them shorter, and some begin on odd rows.
enum { HEIGHT = 8 * 37, WIDTH = 16, PIXELS = HEIGHT * WIDTH, LATENT_PIXELS = PIXELS / 64, CHANNELS = 16 };

typedef struct {
    void (*build)(Graph *g, const VaeConfig *config, int64_t height, int64_t width);
    const char *input, *output;
    int64_t input_count, output_count;
} Half;

static void compare_strips_with_whole(Half half) {
    Error error;
    ModelSource *source;
    const JsonFile *file;
    const TensorFiles *files;
    VaeConfig config;
    Runtime *runtime;
    assert_true(model_source_open(&(ModelOptions){.model = "tests/data/random-dev"}, &source, &error));
    assert_true(model_source_config(source, "vae", &file, &error));
    assert_true(vae_config_read(file, &config, &error));
    assert_true(model_source_tensors(source, "vae", &files, &error));
    assert_true(runtime_open(&(RuntimeOptions){.device = "cpu", .mixed_precision = "no", .threads = 1},
                             &runtime, &error));
    Graph *graphs[2];
    for (int i = 0; i < 2; i++) {
        config.strip_pixels = i ? 1 : PIXELS;
        graphs[i] = runtime_graph(runtime, "vae");
        half.build(graphs[i], &config, HEIGHT, WIDTH);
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
    compare_strips_with_whole((Half){vae_build_encoder, "pixels", "moments",
                                     (int64_t)PIXELS * VAE_IMAGE_CHANNELS,
                                     (int64_t)LATENT_PIXELS * 2 * CHANNELS});
}

static void the_decoder_is_exact(void **state) {
    (void)state;
    compare_strips_with_whole((Half){vae_build_decoder, "latents", "pixels",
                                     (int64_t)LATENT_PIXELS * CHANNELS,
                                     (int64_t)PIXELS * VAE_IMAGE_CHANNELS});
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_encoder_is_exact),
                                       cmocka_unit_test(the_decoder_is_exact)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
