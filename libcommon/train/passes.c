#include "train/passes.h"

#include "base/memory.h"
#include "engine/graph/layers.h"
#include "train/loss_scale.h"
#include "train/optimizer.h"

// Samples in a modulation window. In a 12B model, each window reads 6 GB of weights, and holds 4 MB a sample
// on the host. A GPU gets through its samples far sooner, so it needs more of them to hide the read.
enum { GPU_WINDOW = 128, CPU_WINDOW = 32 };

// Buckets of equal area share a graph, because positions are an input.
const Graph *passes_find(const Trainer *t, int bucket, int64_t batch) {
    for (int i = 0; i < t->pass_count; i++)
        if (t->passes[i].batch == batch &&
            t->passes[i].image_tokens == bucket_tokens(t->dataset.buckets[bucket]))
            return t->passes[i].graph;
    return NULL;
}

const Graph *passes_largest(const Trainer *t) {
    return passes_find(t, t->dataset.largest_bucket, t->dataset.micro_batch);
}

static Tensor masked(Graph *g, Tensor prediction) {
    Tensor roots = graph_input(g, "mask_roots", DTYPE_F32, prediction.rows, prediction.cols);
    return graph_scale_and_shift(g, prediction, roots, NO_TENSOR,
                                 graph_tensor(g, DTYPE_F32, prediction.rows, prediction.cols));
}

static void build_pass(Trainer *t, int bucket, int64_t batch, bool trains_modulation) {
    Graph *g = runtime_graph(t->runtime, "transformer");
    if (t->lora)
        adapter_attach(t->lora, g, batch);
    else
        graph_train_weights(g);
    Tensor prediction = transformer_velocity(g, &t->config, dataset_shape(&t->dataset, bucket, batch),
                                             trains_modulation ? MODULATION_IN_PASS : MODULATION_IS_INPUT);
    Tensor target = graph_input(g, "target", DTYPE_F32, prediction.rows, prediction.cols);
    Tensor loss = graph_squared_error(g, t->dataset.has_masks ? masked(g, prediction) : prediction, target,
                                      graph_input(g, "loss_weights", DTYPE_F32, batch, 1));
    graph_output(g, "prediction", prediction);
    graph_output(g, "loss", loss);
    graph_backward(g, loss, loss_scale_factor(g));
    if (t->updates_in_pass)
        optimizer_join_pass(g, &t->options->recipe);
    APPEND(t->passes, t->pass_count, (Pass){batch, bucket_tokens(t->dataset.buckets[bucket]), g});
}

// By building the modulation graph once, apart from the runtime.
static bool adapts_modulation(const Trainer *t) {
    WeightStore *store = weights_create();
    Graph *g = graph_create(store, "transformer", DTYPE_F32);
    Adapter *trial = adapter_create(t->lora->settings);
    adapter_attach(trial, g, 1);
    transformer_modulation(g, &t->config, 1);
    bool adapts = trial->layer_count > 0;
    adapter_destroy(trial);
    graph_destroy(g);
    weights_destroy(store);
    return adapts;
}

bool passes_check_targets(const Trainer *t, Error *error) {
    const char **modules = NEW(const char *, t->lora->layer_count);
    for (int i = 0; i < t->lora->layer_count; i++)
        modules[i] = t->lora->layers[i].module;
    bool ok = adapter_targets_check(&t->targets, modules, t->lora->layer_count, error);
    free(modules);
    return ok;
}

int64_t passes_a_step(const Trainer *t) {
    const Recipe *recipe = &t->options->recipe;
    return recipe->batch_size * recipe->accumulation_steps / t->dataset.micro_batch;
}

static bool is_one_pass_a_step(const Trainer *t) {
    return passes_a_step(t) == 1 && (t->dataset.micro_batch == 1 || t->dataset.bucket_count == 1) &&
           runtime_device(t->runtime)->ranks == 1;
}

bool passes_can_update(const Trainer *t) {
    // A dump shows the whole gradient.
    return is_one_pass_a_step(t) && optimizer_can_join_pass(&t->options->recipe) && !t->options->dump_step &&
           runtime_precision(t->runtime) != DTYPE_F16;
}

static void choose_trained(Trainer *t) {
    const Recipe *recipe = &t->options->recipe;
    if (recipe->model_type == MODEL_FULL) {
        DType working = runtime_precision(t->runtime);
        // Small updates would vanish from fp16 weights, and a scaled sum over all tokens overflow.
        bool is_wide = optimizer_needs_fp32(recipe->optimizer) || working == DTYPE_F16;
        // With nothing to add up, the gradient is rounded once, as under torch's autocast.
        bool rounds_once =
            working == DTYPE_BF16 && recipe->optimizer == OPTIMIZER_ADAMW && is_one_pass_a_step(t);
        parameters_set_precision(runtime_parameters(t->runtime), working, is_wide,
                                 is_wide && !rounds_once ? DTYPE_F32 : working);
        return;
    }
    runtime_set_base(t->runtime, "transformer", recipe->base_precision, t->stored);
    t->targets = adapter_targets(t->config.family, recipe->lora_target, recipe->rank);
    t->lora = adapter_create(
        (AdapterSettings){(float)(recipe->alpha / (double)recipe->rank), (float)recipe->lora_dropout,
                          recipe->use_dora ? &dora_kind : &lora_kind, adapter_targets_rank, &t->targets});
}

// Only a step that buckets share is cut into smaller batches.
static void build_smaller_passes(Trainer *t, bool trains_modulation) {
    for (int bucket = 0; t->dataset.bucket_count > 1 && bucket < t->dataset.bucket_count; bucket++) {
        for (int64_t available = t->dataset.micro_batch; available >= 1; available--) {
            int64_t batch = micro_batch_size(&t->dataset, available);
            if (!passes_find(t, bucket, batch))
                build_pass(t, bucket, batch, trains_modulation);
        }
    }
}

void passes_release(Trainer *t) {
    modulation_window_release(&t->window);
    adapter_destroy(t->lora);
    free(t->passes);
    t->lora = NULL;
    t->passes = NULL;
    t->pass_count = 0;
}

void passes_build(Trainer *t, PassesWanted wanted) {
    passes_release(t);
    runtime_clear(t->runtime);
    choose_trained(t);
    bool trains_modulation = !t->lora || adapts_modulation(t);
    build_pass(t, t->dataset.largest_bucket, t->dataset.micro_batch, trains_modulation);
    if (wanted == EVERY_PASS)
        build_smaller_passes(t, trains_modulation);
    if (!trains_modulation)
        t->window = modulation_window_create(t->runtime, &t->config, NULL,
                                             runtime_device(t->runtime)->kind == DEVICE_CUDA ? GPU_WINDOW
                                                                                             : CPU_WINDOW);
    if (t->lora)
        adapter_finish(t->lora, t->runtime);
    if (!t->lora || t->lora->layer_count) // passes_check_targets refuses an adapter with none
        t->optimizer = optimizer_build(t->runtime, &t->options->recipe);
}
