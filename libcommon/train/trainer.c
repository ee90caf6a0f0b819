#include "train/trainer.h"

#include "base/log.h"
#include "base/memory.h"
#include "engine/layers.h"
#include "engine/state_file.h"
#include "flow/encoded.h"
#include "train/optimizer.h"

#include <assert.h>

enum { DEFAULT_STEPS = 1000, DEFAULT_BENCHMARK_STEPS = 6 };
// Samples in a modulation window. Each window reads 6 GB of FLUX's weights, and holds 4 MB a sample on the
// host. A GPU gets through its samples far sooner, so it needs more of them to hide the read.
enum { GPU_WINDOW = 128, CPU_WINDOW = 32 };

static bool needs_no_data(const TrainOptions *o) {
    return o->runtime.plan || o->benchmark;
}

static bool has_resolution(const json_t *cached, int64_t resolution) {
    for (size_t i = 0; i < json_array_size(cached); i++)
        if (json_integer_value(json_array_get(cached, i)) == resolution)
            return true;
    return false;
}

// These two flags belong to the preparing tools, and reach the trainer through a shared config file.
static bool check_prepared_as_asked(const Trainer *t, Error *error) {
    const TrainOptions *o = t->options;
    for (int64_t i = 0; i < o->resolutions.count; i++)
        if (!has_resolution(json_object_get(cache_settings(t->cache), CACHE_RESOLUTIONS),
                            o->resolutions.items[i]))
            return fail_usage(
                error,
                "--resolution %lld is not what cache %s was prepared at; run dit-bucket with it, "
                "then dit-vae-encode",
                (long long)o->resolutions.items[i], o->common.cache);
    if (o->text_tokens && o->text_tokens != t->dataset.text_tokens)
        return fail_usage(error,
                          "--max-sequence-length is %lld, but cache %s has %lld; run dit-text-encode with it",
                          (long long)o->text_tokens, o->common.cache, (long long)t->dataset.text_tokens);
    return true;
}

static bool open_random_data(Trainer *t, Error *error) {
    const TrainOptions *o = t->options;
    Bucket bucket = {0};
    for (int64_t i = 0; i < o->resolutions.count; i++)
        bucket.width_px = bucket.height_px = max_i64(bucket.width_px, o->resolutions.items[i]);
    if (bucket.width_px % FLUX_TOKEN_PX)
        return fail_usage(error, "--resolution %lld is not a multiple of %d; round it",
                          (long long)bucket.width_px, FLUX_TOKEN_PX);
    int64_t text_tokens = flux_text_tokens(&t->config);
    if (!bucket.width_px) {
        bucket = t->dataset.buckets[t->dataset.largest_bucket];
        text_tokens = t->dataset.text_tokens;
        dataset_release(&t->dataset);
    }
    t->dataset =
        dataset_random(&t->config, &o->recipe, bucket, o->text_tokens ? o->text_tokens : text_tokens);
    return true;
}

static bool open_model_and_data(Trainer *t, Error *error) {
    const TrainOptions *o = t->options;
    bool shapes_only = needs_no_data(o), has_cache = cache_exists(o->common.cache);
    if (shapes_only && !has_cache && !o->resolutions.count)
        return fail_usage(
            error, "there is no cache at %s to take the sizes from; give --cache, or --resolution 1024",
            o->common.cache);
    if (!shapes_only || has_cache) {
        t->cache = cache_open(o->common.cache, CACHE_READ, error);
        if (!t->cache)
            return false;
    }
    if (!shapes_only && !cache_setting_string(t->cache, CACHE_MODEL))
        return fail(
            error,
            "nothing in cache %s is encoded yet; run dit-vae-encode --model MODEL, then dit-text-encode",
            o->common.cache);
    if (!open_transformer(&o->model, t->cache, &t->source, &t->config, error))
        return false;
    if (shapes_only && o->resolutions.count)
        return open_random_data(t, error);
    if (!dataset_open(&t->dataset, t->cache, &t->config, &o->recipe, shapes_only, error))
        return false;
    return o->benchmark ? open_random_data(t, error) : shapes_only || check_prepared_as_asked(t, error);
}

static bool open_initial_lora(Trainer *t, bool rank_given, Error *error) {
    TrainOptions *o = t->options;
    if (!lora_file_open(o->init_lora, &t->initial, error))
        return false;
    int64_t rank = t->initial.layers[0].rank;
    for (int i = 0; i < t->initial.layer_count; i++)
        if (t->initial.layers[i].rank != rank)
            return fail(error,
                        "--init-lora %s has layers of ranks %lld and %lld; give an adapter of one rank",
                        o->init_lora, (long long)rank, (long long)t->initial.layers[i].rank);
    if (rank_given && rank != o->recipe.rank)
        return fail_usage(error,
                          "--lora-rank is %lld, but --init-lora %s has rank %lld; leave --lora-rank out",
                          (long long)o->recipe.rank, o->init_lora, (long long)rank);
    o->recipe.rank = rank;
    return true;
}

static int64_t count_steps(const Trainer *t) {
    const TrainOptions *o = t->options;
    if (o->steps)
        return o->steps;
    if (o->benchmark)
        return DEFAULT_BENCHMARK_STEPS;
    const OrderSpec *order = &t->dataset.order;
    return o->epochs ? divide_up(o->epochs * order_epoch_length(order), order->step_samples) : DEFAULT_STEPS;
}

static const Pass *find_pass(const Trainer *t, int bucket, int64_t batch) {
    for (int i = 0; i < t->pass_count; i++)
        if (t->passes[i].shape.batch == batch &&
            t->passes[i].shape.image_tokens == bucket_tokens(t->dataset.buckets[bucket]))
            return &t->passes[i];
    return NULL;
}

static void build_pass(Trainer *t, int bucket, int64_t batch) {
    FluxShape shape = {batch, t->dataset.text_tokens, bucket_tokens(t->dataset.buckets[bucket])};
    Graph *g = runtime_graph(t->runtime, "transformer");
    lora_attach(t->lora, g);
    Tensor prediction = flux_transformer(g, &t->config, shape);
    Tensor target = graph_input(g, "target", DTYPE_F32, prediction.rows, prediction.cols);
    Tensor loss =
        graph_squared_error(g, prediction, target, graph_input(g, "loss_weights", DTYPE_F32, batch, 1));
    graph_output(g, "prediction", prediction);
    graph_output(g, "loss", loss);
    graph_backward(g, loss);
    APPEND(t->passes, t->pass_count, (Pass){shape, g});
}

static void build_graphs(Trainer *t) {
    const Recipe *recipe = &t->options->recipe;
    t->lora = lora_create((float)(recipe->alpha / (double)recipe->rank), lora_rank_in_blocks, &recipe->rank);
    for (int bucket = 0; bucket < t->dataset.bucket_count; bucket++) {
        // Only a step that buckets share is cut into smaller batches.
        int64_t smallest = t->dataset.bucket_count > 1 ? 1 : recipe->batch_size;
        for (int64_t available = recipe->batch_size; available >= smallest; available--) {
            int64_t batch = micro_batch_size(recipe, available);
            if (!find_pass(t, bucket, batch))
                build_pass(t, bucket, batch);
        }
    }
    int64_t window = runtime_device(t->runtime)->kind == DEVICE_CUDA ? GPU_WINDOW : CPU_WINDOW;
    t->window = modulation_window_create(t->runtime, &t->config, t->lora, window);
    t->update = optimizer_build(t->runtime);
}

bool trainer_open(Trainer *t, TrainOptions *options, bool rank_given, Error *error) {
    *t = (Trainer){.options = options, .window_start = -1};
    const TensorFiles *files = NULL;
    if (!open_model_and_data(t, error) || (options->init_lora && !open_initial_lora(t, rank_given, error)) ||
        (!needs_no_data(options) && !model_source_tensors(t->source, "transformer", &files, error)) ||
        !runtime_open(&options->runtime, &t->runtime, error))
        return false;
    if (options->recipe.alpha == 0)
        options->recipe.alpha = (double)options->recipe.rank;
    t->total_steps = count_steps(t);
    t->order = order_create(t->dataset.order);
    build_graphs(t);
    return (!files || runtime_bind(t->runtime, "transformer", files, error)) &&
           (!options->init_lora ||
            lora_file_check(&t->initial, t->lora,
                            "--init-lora takes an adapter for this model's attention and MLP layers", error));
}

void trainer_close(Trainer *t) {
    loader_stop(t->loader);
    order_release(&t->order);
    modulation_window_release(&t->window);
    free(t->passes);
    runtime_close(t->runtime);
    lora_destroy(t->lora);
    lora_file_close(&t->initial);
    dataset_release(&t->dataset);
    model_source_close(t->source);
    cache_close(t->cache);
}

bool trainer_plan(Trainer *t, int64_t host_bytes, int64_t disk_bytes, Error *error) {
    const TrainOptions *o = t->options;
    int64_t floats = o->recipe.batch_size * t->window.width + 4 * lora_largest_matrix(t->lora);
    RuntimeNeeds needs = {.host_bytes = host_bytes + STATE_FILE_HOST_BYTES + floats * (int64_t)sizeof(float) +
                                        order_host_bytes(&t->dataset.order) +
                                        loader_host_bytes(&t->dataset, runtime_precision(t->runtime)) +
                                        modulation_window_host_bytes(&t->window),
                          .disk_bytes = disk_bytes,
                          .recompute = o->recompute,
                          .stream_all = o->stream_weights == STREAM_WEIGHTS_ALL};
    return runtime_plan(t->runtime, &needs, error);
}

static bool initialise_matrix(Trainer *t, const LoraLayer *layer, LoraMatrix matrix, float *values,
                              Error *error) {
    const LoraFileLayer *stored = lora_file_find(&t->initial, layer->module);
    if (!stored)
        lora_initial_values(layer, matrix, (uint64_t)t->options->recipe.seed, values);
    else if (!lora_file_values(stored, layer, matrix, 1 / (double)t->lora->scale, values, error))
        return false;
    return runtime_write_state(t->runtime, runtime_parameters(t->runtime)->master,
                               lora_tensor(t->runtime, layer, matrix), values, error);
}

static bool initialise_lora(Trainer *t, Error *error) {
    float *values = NEW(float, lora_largest_matrix(t->lora));
    bool ok = true;
    for (int i = 0; ok && i < t->lora->layer_count; i++)
        ok = initialise_matrix(t, &t->lora->layers[i], LORA_A, values, error) &&
             initialise_matrix(t, &t->lora->layers[i], LORA_B, values, error);
    free(values);
    return ok;
}

bool trainer_start(Trainer *t, const Checkpoint *checkpoint, Error *error) {
    runtime_describe(t->runtime, trainer_largest_pass(t));
    if (checkpoint)
        t->at = checkpoint->at;
    return loader_start(&t->dataset, runtime_precision(t->runtime), t->at.samples,
                        t->total_steps - t->at.step, &t->loader, error) &&
           runtime_start(t->runtime, error) &&
           (checkpoint ? checkpoint_restore(checkpoint, t->runtime, error) : initialise_lora(t, error));
}

const Graph *trainer_pass(const Trainer *t, int bucket, int64_t batch) {
    const Pass *pass = find_pass(t, bucket, batch);
    assert(pass);
    return pass->graph;
}

const Graph *trainer_largest_pass(const Trainer *t) {
    return trainer_pass(t, t->dataset.largest_bucket, t->options->recipe.batch_size);
}
