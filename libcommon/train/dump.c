// --dump-step: one step's inputs, outputs and gradients, for comparison with other implementations.
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/output.h"
#include "engine/state_file.h"
#include "ranks/ranks.h"
#include "train/batch_plan.h"
#include "train/loss_scale.h"
#include "train/step.h"
#include "train/train.h"

enum { LATENTS, NOISE, PREDICTION, SIGMAS, TEXT, POOLED, BATCH_TENSORS };

typedef struct {
    const char *name;
    int rank;
    int64_t shape[4];
    int64_t sample_elements;
    float *values;
} BatchTensor;

static bool describe_batch(Trainer *t, BatchTensor *tensors, Error *error) {
    const Dataset *d = &t->dataset;
    int64_t samples = d->order.step_samples;
    int index = dataset_draw(d, &t->order, 0).bucket;
    for (int64_t i = 1; i < samples; i++)
        if (dataset_draw(d, &t->order, i).bucket != index)
            return fail_usage(
                error,
                "--dump-step needs a first step from one bucket, and no bucket has %lld samples; "
                "use a smaller --train-batch-size",
                (long long)samples);
    Bucket bucket = d->buckets[index];
    const char *const latent_names[] = {
        [LATENTS] = "latents", [NOISE] = "noise", [PREDICTION] = "prediction"};
    for (int i = 0; i < COUNT_OF(latent_names); i++)
        tensors[i] = (BatchTensor){
            latent_names[i],
            4,
            {samples, t->config.latent_channels, bucket.height_px / LATENT_PX, bucket.width_px / LATENT_PX},
            .sample_elements = dataset_latent_count(d, index)};
    tensors[SIGMAS] = (BatchTensor){"sigmas", 1, {samples}, .sample_elements = 1};
    tensors[TEXT] = (BatchTensor){"text",
                                  3,
                                  {samples, d->text_tokens, t->config.text_width},
                                  .sample_elements = d->text_tokens * t->config.text_width};
    tensors[POOLED] = (BatchTensor){
        "pooled", 2, {samples, t->config.pooled_width}, .sample_elements = t->config.pooled_width};
    return true;
}

static int64_t all_elements(const BatchTensor *tensor) {
    return tensor->shape[0] * tensor->sample_elements;
}

static float *sample_values(const BatchTensor *tensor, int64_t sample) {
    return tensor->values + sample * tensor->sample_elements;
}

static bool read_inputs(Trainer *t, const BatchTensor *tensors, Error *error) {
    const Dataset *d = &t->dataset;
    for (int64_t i = 0; i < d->order.step_samples; i++) {
        Draw draw = dataset_draw(d, &t->order, i);
        *sample_values(&tensors[SIGMAS], i) = draw.sigma;
        if (!dataset_latent_and_noise(d, &draw, sample_values(&tensors[LATENTS], i),
                                      sample_values(&tensors[NOISE], i), error) ||
            !dataset_text(d, &draw, sample_values(&tensors[TEXT], i), DTYPE_F32,
                          sample_values(&tensors[POOLED], i), error))
            return false;
    }
    return true;
}

static bool append_gradient(Trainer *t, TensorWriter *writer, Error *error) {
    const Parameters *p = runtime_parameters(t->runtime);
    float scale;
    bool ok = loss_scale_read(t->runtime, &scale, error);
    for (int i = 0; ok && i < p->tensor_count; i++)
        ok = state_append_tensor(t->runtime, STATE_GRADIENT, &p->tensors[i], 1 / scale, writer, error);
    return ok;
}

// Each rank leaves the others' predictions zero.
static bool accumulate(Trainer *t, const BatchTensor *prediction, StepResult *result, Error *error) {
    Exchange sum = {EXCHANGE_SUM_TO_ROOT, prediction->values, DTYPE_F32, all_elements(prediction), 0};
    memset(prediction->values, 0, (size_t)sum.count * sizeof(float));
    return step_accumulate(t, result, prediction->values, error) && ranks_wait(ranks_post(sum), error);
}

// What the other ranks do while rank 0 writes the step.
static bool follow_step(Trainer *t, const BatchTensor *tensors, Error *error) {
    StepResult result;
    return accumulate(t, &tensors[PREDICTION], &result, error) && runtime_serve_shards(t->runtime, error) &&
           step_update(t, &result, error) && runtime_serve_shards(t->runtime, error);
}

// Commits nothing if the step has to be tried again.
static bool write_step(Trainer *t, const BatchTensor *tensors, TensorWriter *writer, Error *error) {
    for (int i = 0; i < BATCH_TENSORS; i++)
        tensor_writer_declare(writer, tensors[i].name, DTYPE_F32, tensors[i].rank, tensors[i].shape);
    tensor_writer_declare(writer, "loss", DTYPE_F32, 0, NULL);
    state_declare(runtime_parameters(t->runtime), "param.", DTYPE_F32, writer);
    state_declare(runtime_parameters(t->runtime), "grad.", DTYPE_F32, writer);
    state_declare(runtime_parameters(t->runtime), "updated.", DTYPE_F32, writer);

    StepResult result;
    if (!accumulate(t, &tensors[PREDICTION], &result, error))
        return false;
    for (int i = 0; i < BATCH_TENSORS; i++)
        if (!tensor_writer_append(writer, tensors[i].values, DTYPE_F32, all_elements(&tensors[i]), error))
            return false;
    StateKind master = runtime_parameters(t->runtime)->master;
    return tensor_writer_append(writer, &(float){(float)result.loss}, DTYPE_F32, 1, error) &&
           state_append(t->runtime, master, writer, error) && append_gradient(t, writer, error) &&
           runtime_serve_shards(t->runtime, error) && step_update(t, &result, error) &&
           state_append(t->runtime, master, writer, error) && runtime_serve_shards(t->runtime, error) &&
           (result.try_again || tensor_writer_commit(writer, error));
}

bool train_dump_step(Trainer *t, Error *error) {
    BatchTensor tensors[BATCH_TENSORS];
    if ((ranks_is_first() && !output_check(t->options->dump_step, FILE_DUMP, error)) ||
        !describe_batch(t, tensors, error))
        return false;
    int64_t bytes = 0;
    for (int i = 0; i < BATCH_TENSORS; i++)
        bytes += all_elements(&tensors[i]) * (int64_t)sizeof(float);
    if (!layout_plan(t, &(LayoutRequest){.host_bytes = 2 * bytes}, error))
        return false;

    for (int i = 0; i < BATCH_TENSORS; i++)
        tensors[i].values = NEW(float, all_elements(&tensors[i]));
    const char *path = t->options->dump_step;
    bool ok = read_inputs(t, tensors, error) && trainer_start(t, NULL, error);
    while (ok && t->at.step == 0) {
        TensorWriter *writer = tensor_writer_new(path);
        tensor_writer_allow_non_finite(writer);
        ok = ranks_is_first() ? write_step(t, tensors, writer, error) : follow_step(t, tensors, error);
        tensor_writer_close(writer);
    }
    for (int i = 0; i < BATCH_TENSORS; i++)
        free(tensors[i].values);
    if (ok)
        log_result(json_pack("{s:o}", "path", json_text(path)), "%s", path);
    return ok;
}
