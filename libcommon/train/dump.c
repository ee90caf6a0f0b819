// --dump-step: one step's inputs, outputs and gradients, for comparison with other implementations.
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/output.h"
#include "engine/state_file.h"
#include "ranks/ranks.h"
#include "train/loss_scale.h"
#include "train/train.h"

// The step's samples, one after another in each tensor.
typedef struct {
    int64_t samples, latent_count, longest_text;
    Bucket bucket;
    float *latents, *noise, *prediction, *sigmas; // in one allocation
    TextBatch text[TEXT_KINDS];                   // with zeros past each caption
    int32_t *text_lengths;
    int64_t reference_count; // the values in one sample's references
    float *references;       // every sample's first, then every sample's second
} StepTensors;

static bool describe_step(Stepper *t, StepTensors *s, Error *error) {
    const TrainData *d = t->data;
    Bucket bucket = data_draw(d, &t->order, 0).bucket;
    *s = (StepTensors){d->order.step_samples, data_latent_count(d, bucket), .bucket = bucket,
                       .reference_count = reference_tokens(&bucket.references) * d->config->token_width};
    for (int64_t i = 0; i < s->samples; i++) {
        Draw draw = data_draw(d, &t->order, i);
        s->longest_text = max_i64(s->longest_text, draw.text_length);
        if (!bucket_equal(draw.bucket, bucket))
            return fail_usage(
                error,
                "--dump-step needs a first step from one bucket%s, and no bucket has %lld samples; "
                "use a smaller --train-batch-size",
                d->most_reference_rows ? " and one size of references" : "", (long long)s->samples);
    }
    return true;
}

static bool read_references(const TrainData *d, const Draw *draw, StepTensors *s, int64_t sample,
                            Error *error) {
    const ReferenceSizes *sizes = &s->bucket.references;
    AUTO_FREE float *own = NEW(float, s->reference_count);
    bool ok = data_references(d, draw, own, error);
    for (int i = 0; i < sizes->count; i++) {
        int64_t first = reference_offset(d->config, sizes, i),
                count = reference_offset(d->config, sizes, i + 1) - first;
        memcpy(s->references + first * s->samples + sample * count, own + first, (size_t)count * sizeof *own);
    }
    return ok;
}

static bool read_inputs(Stepper *t, StepTensors *s, Error *error) {
    const TrainData *d = t->data;
    int64_t count = s->samples * s->latent_count;
    s->latents = NEW(float, 3 * count + s->samples);
    s->noise = s->latents + count;
    s->prediction = s->noise + count;
    s->sigmas = s->prediction + count;
    s->text_lengths = NEW(int32_t, s->samples);
    s->references = NEW(float, s->samples * s->reference_count);
    for (TextKind kind = 0; kind < TEXT_KINDS; kind++)
        s->text[kind] = text_batch_create(d->config, kind, s->longest_text, DTYPE_F32, s->samples);
    for (int64_t i = 0; i < s->samples; i++) {
        Draw draw = data_draw(d, &t->order, i);
        TextBatch sequences = text_batch_view(&s->text[TEXT_SEQUENCE], i),
                  vectors = text_batch_view(&s->text[TEXT_VECTOR], i);
        sequences = text_batch_head(&sequences, draw.text_length);
        s->text_lengths[i] = (int32_t)draw.text_length;
        s->sigmas[i] = draw.sigma;
        if (!data_latent_and_noise(d, &draw, s->latents + i * s->latent_count, s->noise + i * s->latent_count,
                                   error) ||
            !read_references(d, &draw, s, i, error) || !data_text(d, &draw, &sequences, error) ||
            !data_text(d, &draw, &vectors, error))
            return false;
    }
    return true;
}

// Each rank leaves the others' predictions zero.
static bool accumulate(Stepper *t, const StepTensors *s, StepResult *result, Error *error) {
    Exchange sum = {EXCHANGE_SUM_TO_ROOT, s->prediction, DTYPE_F32, s->samples * s->latent_count, 0};
    memset(s->prediction, 0, (size_t)sum.count * sizeof(float));
    return step_accumulate(t, result, s->prediction, error) && ranks_wait(ranks_post(sum), error);
}

// What the other ranks do while rank 0 writes the step.
static bool take_step_as_worker(Stepper *t, const StepTensors *s, Error *error) {
    StepResult result;
    return accumulate(t, s, &result, error) && runtime_serve_shards(t->runtime, error) &&
           step_update(t, &result, error) && runtime_serve_shards(t->runtime, error);
}

// Commits nothing if the step has to be tried again.
static bool write_step(Stepper *t, const StepTensors *s, TensorWriter *writer, Error *error) {
    const Parameters *p = runtime_parameters(t->runtime);
    int64_t c = t->data->config->latent_channels, h = s->bucket.height_px / t->data->config->latent_px,
            w = s->bucket.width_px / t->data->config->latent_px;
    // Each with one sample's shape.
    int count = 4;
    CacheTensor list[4 + MAX_TEXT_TENSORS + 1 + MAX_REFERENCES] = {
        {"latents", DTYPE_F32, 3, {c, h, w}, s->latents},
        {"noise", DTYPE_F32, 3, {c, h, w}, s->noise},
        {"prediction", DTYPE_F32, 3, {c, h, w}, s->prediction},
        {"sigmas", DTYPE_F32, 0, {0}, s->sigmas}};
    for (TextKind kind = 0; kind < TEXT_KINDS; kind++)
        for (int i = 0; i < s->text[kind].count; i++)
            list[count++] = s->text[kind].tensors[i];
    if (t->data->config->architecture->least_text_rows)
        list[count++] = (CacheTensor){"text_lengths", DTYPE_I32, 0, {0}, s->text_lengths};
    const ReferenceSizes *references = &s->bucket.references;
    for (int i = 0; i < references->count; i++)
        list[count++] =
            reference_tensor(t->data->config, references, i,
                             s->references + s->samples * reference_offset(t->data->config, references, i));
    for (const CacheTensor *x = list; x < list + count; x++)
        tensor_writer_declare(writer, x->name, x->type, x->rank + 1,
                              (int64_t[]){s->samples, x->shape[0], x->shape[1], x->shape[2]});
    tensor_writer_declare(writer, "loss", DTYPE_F32, 0, NULL);
    state_declare(p, "param.", DTYPE_F32, writer);
    state_declare(p, "grad.", DTYPE_F32, writer);
    state_declare(p, "updated.", DTYPE_F32, writer);

    StepResult result;
    if (!accumulate(t, s, &result, error))
        return false;
    for (const CacheTensor *x = list; x < list + count; x++)
        if (!tensor_writer_append(writer, x->data, x->type, s->samples * cache_tensor_elements(x), error))
            return false;
    float loss = (float)result.loss, scale;
    bool ok = tensor_writer_append(writer, &loss, DTYPE_F32, 1, error) &&
              state_append(t->runtime, p->master, writer, error) &&
              loss_scale_read(t->runtime, &scale, error);
    for (int i = 0; ok && i < p->tensor_count; i++)
        ok = state_append_tensor(t->runtime, STATE_GRADIENT, &p->tensors[i], 1 / scale, writer, error);
    return ok && runtime_serve_shards(t->runtime, error) && step_update(t, &result, error) &&
           state_append(t->runtime, p->master, writer, error) && runtime_serve_shards(t->runtime, error) &&
           (result.try_again || tensor_writer_commit(writer, error));
}

bool train_dump_step(Trainer *t, Error *error) {
    Stepper *stepper = &t->stepper;
    StepTensors s;
    if ((ranks_is_first() && !output_check(t->options->dump_step, FILE_DUMP, error)) ||
        !describe_step(stepper, &s, error))
        return false;
    int64_t sample_floats = 3 * s.latent_count + s.reference_count + 2 +
                            text_elements(&t->model.config, TEXT_SEQUENCE, s.longest_text) +
                            text_elements(&t->model.config, TEXT_VECTOR, 1);
    int64_t bytes = s.samples * sample_floats * (int64_t)sizeof(float);
    if (!trainer_plan(t, (JobNeeds){.host_bytes = 2 * bytes}, error))
        return false;

    const char *path = t->options->dump_step;
    bool ok = read_inputs(stepper, &s, error) && trainer_start(t, NULL, error);
    while (ok && stepper->at.step == 0) {
        TensorWriter *writer = tensor_writer_new(path);
        tensor_writer_allow_non_finite(writer);
        ok = ranks_is_first() ? write_step(stepper, &s, writer, error)
                              : take_step_as_worker(stepper, &s, error);
        tensor_writer_close(writer);
    }
    free(s.latents);
    free(s.text_lengths);
    free(s.references);
    for (TextKind kind = 0; kind < TEXT_KINDS; kind++)
        text_batch_release(&s.text[kind]);
    if (ok)
        log_result(json_pack("{s:o}", "path", json_text(path)), "%s", path);
    return ok;
}
