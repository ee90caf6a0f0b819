#include "validate/loss.h"

#include "base/memory.h"
#include "base/random.h"
#include "flow/encoded.h"
#include "safetensors/safetensors.h"

#include <math.h>

static const float sigmas[LOSS_LEVELS] = {0.2f, 0.4f, 0.6f, 0.8f};
// The modulation is evaluated for this many images at once, which spreads the cost of streaming its weights.
enum { WINDOW_IMAGES = 8 };

static int64_t latent_count(const LossMeter *m, const Sample *sample) {
    return latent_elements(&m->setup->config, sample->bucket_width, sample->bucket_height);
}

bool loss_meter_prepare(LossMeter *m, Predictor *p, const HeldOut *held, Error *error) {
    m->predictor = p;
    if (held->count && !m->window.graph)
        m->window =
            modulation_window_create(p->runtime, p->config, p->adapter, (int64_t)WINDOW_IMAGES * LOSS_LEVELS);
    for (const Sample *s = held->samples; s < held->samples + held->count; s++) {
        ReferenceSizes references = reference_sizes_of(s);
        if (!transformer_check_size(p->config, s->bucket_width, s->bucket_height, error) ||
            !predictor_add_shape(p, s->captions[0], s->bucket_width, s->bucket_height, &references, error))
            return fail_within(error, "%s", s->path);
        m->most_latent_count = max_i64(m->most_latent_count, latent_count(m, s));
    }
    return true;
}

void loss_meter_release(LossMeter *m) {
    modulation_window_release(&m->window);
}

int64_t loss_meter_host_bytes(const LossMeter *m) {
    // add_image has five arrays of a latent's size, and reading a record takes three copies of it.
    return (5 + 3) * m->most_latent_count * (int64_t)sizeof(float) + modulation_window_host_bytes(&m->window);
}

// Seeded by the image's content, so that the noise stays the same when other images come and go.
static void draw_noise(const Sample *sample, int level, float *noise, int64_t count) {
    uint64_t key;
    memcpy(&key, sample->content.bytes, sizeof key);
    Random random = random_stream(key, RANDOM_HELD_OUT_NOISE, (uint64_t)level);
    random_fill_normal(&random, noise, count);
}

// Adds the image's error at each level to `sums`. `modulation` has a row for each level.
static bool add_image(const LossMeter *m, const Sample *sample, const float *modulation, double *sums,
                      Error *error) {
    const TransformerConfig *config = &m->setup->config;
    Cache *cache = m->setup->cache;
    int64_t count = latent_count(m, sample), pixels = count / config->latent_channels;
    AUTO_FREE float *latent = NEW(float, count), *target = NEW(float, count), *noisy = NEW(float, count),
                    *velocity = NEW(float, count), *mask = NEW(float, count);
    PredictorText text = {0};
    References references = references_create(config, reference_sizes_of(sample));
    bool ok = (read_latent(cache, config, sample, 0, NULL, latent, error) &&
               read_loss_mask(cache, config, sample, 0, mask, error) &&
               references_read(cache, config, sample, 0, references.latents, error) &&
               predictor_read_text(m->predictor, sample->captions[0], sample->bucket_width,
                                   sample->bucket_height, &references, &text, error)) ||
              fail_within(error, "%s", sample->path);
    references_release(&references);
    for (int level = 0; ok && level < LOSS_LEVELS; level++) {
        draw_noise(sample, level, noisy, count);
        flow_add_noise(sigmas[level], latent, noisy, count, noisy, target);
        ok = predictor_run(m->predictor, &text, noisy, modulation + level * m->window.width, velocity,
                           error) &&
             m->hook(m->context, error);
        double sum = 0;
        for (int64_t i = 0; i < count; i++) {
            double difference = velocity[i] - target[i];
            sum += mask[i % pixels] * difference * difference;
        }
        sums[level] += sum / (double)count;
    }
    predictor_text_release(&text);
    return ok;
}

// Evaluates the modulation for the images from `first` on. Rows past the last image repeat it.
static bool evaluate_window(LossMeter *m, Runtime *runtime, const HeldOut *held, int64_t first,
                            Error *error) {
    for (int64_t row = 0; row < m->window.inputs.samples; row++) {
        const Sample *sample = &held->samples[min_i64(first + row / LOSS_LEVELS, held->count - 1)];
        m->window.inputs.sigmas[row] = sigmas[row % LOSS_LEVELS];
        TextBatch vectors = text_batch_view(&m->window.inputs.text, row);
        if (!text_batch_read(&vectors, m->setup->cache, sample->captions[0], error))
            return fail_within(error, "the caption of %s", sample->path);
    }
    return modulation_window_evaluate(&m->window, runtime, held->guidance, error);
}

bool loss_measure(LossMeter *m, Runtime *runtime, const HeldOut *held, Loss *loss, Error *error) {
    *loss = (Loss){0};
    for (int64_t i = 0; i < held->count; i++) {
        int64_t row = i % WINDOW_IMAGES * LOSS_LEVELS;
        if ((row == 0 && !evaluate_window(m, runtime, held, i, error)) ||
            !add_image(m, &held->samples[i], m->window.values + row * m->window.width, loss->by_level, error))
            return false;
    }
    for (int level = 0; level < LOSS_LEVELS; level++) {
        loss->by_level[level] /= (double)held->count;
        loss->mean += loss->by_level[level] / LOSS_LEVELS;
    }
    return isfinite(loss->mean) ||
           fail(error, "the validation loss is not finite; use an earlier step, or check the model's files");
}

bool loss_write_dump(const LossMeter *m, const HeldOut *held, const Loss *loss, const char *path,
                     Error *error) {
    float figures[1 + LOSS_LEVELS] = {(float)loss->mean};
    for (int level = 0; level < LOSS_LEVELS; level++)
        figures[1 + level] = (float)loss->by_level[level];
    TensorWriter *writer = tensor_writer_new(path);
    tensor_writer_declare(writer, "sigmas", DTYPE_F32, 1, (int64_t[]){LOSS_LEVELS});
    tensor_writer_declare(writer, "loss", DTYPE_F32, 1, (int64_t[]){1});
    tensor_writer_declare(writer, "by_sigma", DTYPE_F32, 1, (int64_t[]){LOSS_LEVELS});
    for (const Sample *s = held->samples; s < held->samples + held->count; s++) {
        AUTO_FREE char *name = string_format("noise.%s", s->id);
        int64_t shape[] = {LOSS_LEVELS, m->setup->config.latent_channels,
                           s->bucket_height / m->setup->config.latent_px,
                           s->bucket_width / m->setup->config.latent_px};
        tensor_writer_declare(writer, name, DTYPE_F32, COUNT_OF(shape), shape);
    }
    bool ok = tensor_writer_append(writer, sigmas, DTYPE_F32, LOSS_LEVELS, error) &&
              tensor_writer_append(writer, figures, DTYPE_F32, 1, error) &&
              tensor_writer_append(writer, figures + 1, DTYPE_F32, LOSS_LEVELS, error);
    for (int64_t i = 0; ok && i < held->count * LOSS_LEVELS; i++) {
        const Sample *sample = &held->samples[i / LOSS_LEVELS];
        int64_t count = latent_count(m, sample);
        AUTO_FREE float *noise = NEW(float, count);
        draw_noise(sample, (int)(i % LOSS_LEVELS), noise, count);
        ok = tensor_writer_append(writer, noise, DTYPE_F32, count, error);
    }
    ok = ok && tensor_writer_commit(writer, error);
    tensor_writer_close(writer);
    return ok;
}
