#include "train/batch_plan.h"

#include "base/log.h"
#include "base/memory.h"
#include "engine/state_file.h"
#include "train/loader.h"
#include "train/pass_mix.h"

#include <math.h>

// What dit-validate takes besides the driver at 1024 px in bf16, with its weights streamed. A test holds it
// to this.
#define VALIDATION_BYTES (2 * GIB)
// A change of flags that would save this much time is worth a line.
static const double NOTABLE_SAVING = 1.15;
static const double SLIGHT_SAVING = 1.005;

// On a GPU each pass graph has its attention kernels compiled at the start, which takes about this long. The
// first few compile while the weights load. The rest are charged to a run of a usual length, and not of this
// one's, so that a run and the start of a longer one have the same micro-batch.
static const double GRAPH_START_SECONDS = 1.5;
enum { FREE_GRAPHS = 16, USUAL_STEPS = 2000 };

static bool fits(BatchPlan plan) {
    return isfinite(plan.cost.seconds);
}

static bool is_on_gpu(const BatchRequest *r) {
    return runtime_device(r->model->runtime)->kind == DEVICE_CUDA;
}

RuntimeNeeds batch_plan_needs(const BatchRequest *r, const BatchPlan *plan, const StepGraphs *graphs) {
    int64_t floats = plan->micro_batch * graphs->window.width +
                     (graphs->adapter ? 4 * adapter_largest_part(graphs->adapter) : 0) +
                     data_most_step_tokens(&r->data);
    if (graphs->base_passes.count)
        floats += plan->micro_batch * r->data.most_image_tokens * r->data.config->token_width;
    int64_t loader_bytes = loader_host_bytes(&r->data, plan->micro_batch, step_graphs_text_type(graphs));
    return (RuntimeNeeds){
        .host_bytes = r->job.host_bytes + STATE_FILE_HOST_BYTES + floats * (int64_t)sizeof(float) +
                      order_host_bytes(&r->data.order) + loader_bytes +
                      modulation_window_host_bytes(&graphs->window),
        .disk_bytes = r->job.disk_bytes,
        .recompute = r->recompute,
        .remedy = plan->remedy,
        .stream_all = r->model->options->stream_weights == STREAM_WEIGHTS_ALL,
        .step = step_graphs_profile(graphs),
        .reserved_bytes = plan->reserved_bytes,
        .spill_folder = r->job.spill_folder,
        // dit-validate streams the same files, and gains more from the page cache than the modulation would.
        .pinning = plan->reserved_bytes ? PIN_STEP : PIN_ALL};
}

// The engine rates full passes of a few sizes. This adds what the rest of the data's variety costs. A
// pass that is not full streams as much as one that is, and is taken to last as long.
static double seconds_on_data(const BatchRequest *r, int64_t micro_batch, Candidate cost) {
    double seconds = cost.seconds * pass_mix_token_ratio(&r->data, micro_batch) *
                     (cost.streams ? pass_mix_count_ratio(&r->data, micro_batch) : 1);
    int graphs = 0;
    if (is_on_gpu(r))
        free(pass_mix_shapes(&r->data, micro_batch, &graphs));
    return seconds + (double)max_i64(graphs - FREE_GRAPHS, 0) * GRAPH_START_SECONDS / USUAL_STEPS;
}

static BatchPlan try_plan(const BatchRequest *r, int64_t micro_batch, bool fuses_update) {
    BatchPlan plan = {micro_batch, fuses_update, .reserved_bytes = r->reserved_bytes};
    // On the CPU the other passes' graphs come out of the same budget, and a larger micro-batch has more.
    bool others_count = micro_batch > 1 && !is_on_gpu(r);
    StepGraphs graphs;
    step_graphs_build(&graphs, (StepSpec){r->model, &r->data, &r->recipe, micro_batch, fuses_update},
                      others_count ? EVERY_PASS : PASS_OF_EACH_SIZE);
    RuntimeNeeds needs = batch_plan_needs(r, &plan, &graphs);
    plan.cost = runtime_try_plan(r->model->runtime, &needs);
    plan.cost.seconds = seconds_on_data(r, micro_batch, plan.cost);
    step_graphs_release(&graphs);
    return plan;
}

static bool can_fuse(const BatchRequest *r, int64_t micro_batch) {
    // A dump holds the gradient.
    return !r->model->options->dump_step &&
           step_can_fuse_update(&(StepSpec){r->model, &r->data, &r->recipe, .micro_batch = micro_batch});
}

// best_candidate takes the smallest of plans that are about as fast. But the cost model does not see the
// partly filled waves of a small pass, so on a GPU even a slight saving is reason for a larger one.
static int best_on_gpu(const BatchPlan *plans, const Candidate *costs, int count) {
    int best = best_candidate(costs, count);
    for (int first = best + 1; first < count; first++) {
        int larger = first + best_candidate(costs + first, count - first);
        if (plans[larger].micro_batch > plans[best].micro_batch &&
            costs[larger].streams <= costs[best].streams &&
            costs[larger].recomputes <= costs[best].recomputes &&
            costs[larger].seconds * SLIGHT_SAVING < costs[best].seconds)
            best = larger;
    }
    return best;
}

// Tries the divisors of a rank's samples in a step, so a pass may span accumulation steps. It goes from the
// smallest up, until one is slower than the one before. Past that, only a full fine-tune's single pass can be
// better, since it may need no fp32 gradient, or no stored gradient at all.
static BatchPlan search(const BatchRequest *r) {
    int64_t batch = recipe_rank_samples(&r->recipe), most = min_i64(batch, MAX_MICRO_BATCH);
    AUTO_FREE BatchPlan *plans = NEW(BatchPlan, most + 1);
    AUTO_FREE Candidate *costs = NEW(Candidate, most + 1);
    int count = 0;
    bool improves = true;
    for (int64_t size = 1; size <= most; size++) {
        bool is_promising = improves || (size == batch && r->recipe.model_type == MODEL_FULL);
        if (r->micro_batch ? size != r->micro_batch : batch % size || !is_promising)
            continue;
        for (int fused = 0; fused <= can_fuse(r, size); fused++, count++) {
            plans[count] = try_plan(r, size, fused);
            costs[count] = plans[count].cost;
        }
        improves =
            fits(plans[count - 1]) && (count == 1 || costs[count - 1].seconds < costs[count - 2].seconds);
    }
    return plans[is_on_gpu(r) ? best_on_gpu(plans, costs, count) : best_candidate(costs, count)];
}

// Gives up the room for dit-validate if the run does not fit beside it.
static BatchPlan search_with_reserve(const BatchRequest *r) {
    BatchPlan plan = search(r);
    if (options_given(r->model->options->parsed, "reserve") || !r->reserved_bytes)
        return plan;
    BatchRequest unreserved = *r;
    unreserved.reserved_bytes = 0;
    if (fits(plan)) {
        double slowdown =
            plan.cost.seconds / try_plan(&unreserved, plan.micro_batch, plan.fuses_update).cost.seconds - 1;
        log_note(
            "leaving %s of the GPU to dit-validate, which by the plan makes a step %.0f%% slower; --reserve "
            "0 takes it back",
            format_bytes(r->reserved_bytes).text, 100 * fmax(slowdown, 0));
        return plan;
    }
    plan = search(&unreserved);
    if (fits(plan))
        log_note(
            "the GPU has no room for dit-validate's %s beside this run; validate after it, or on another GPU",
            format_bytes(r->reserved_bytes).text);
    return plan;
}

// A resumed run keeps its micro-batch if it can, because another one changes the rounding.
static BatchPlan search_for_resume(const BatchRequest *r) {
    int64_t resumed = r->job.resumed_micro_batch;
    bool can_keep = !r->micro_batch && resumed > 0 && recipe_rank_samples(&r->recipe) % resumed == 0;
    if (can_keep) {
        BatchRequest keeping = *r;
        keeping.micro_batch = resumed;
        BatchPlan kept = search_with_reserve(&keeping);
        if (fits(kept))
            return kept;
    }
    BatchPlan plan = search_with_reserve(r);
    if (fits(plan) && resumed && plan.micro_batch != resumed)
        log_warning("the run took %lld samples a pass and now takes %lld, %s; that changes rounding only",
                    (long long)resumed, (long long)plan.micro_batch,
                    r->micro_batch ? "as --micro-batch-size asks"
                    : can_keep     ? "because more do not fit"
                                   : "because a rank's samples in a step changed");
    return plan;
}

// It does not fit unless clipping is all that prevents a fused update.
static BatchPlan search_without_clipping(const BatchRequest *r) {
    BatchRequest unclipped = *r;
    unclipped.recipe.max_grad_norm = 0;
    unclipped.micro_batch = recipe_rank_samples(&r->recipe);
    return r->recipe.max_grad_norm > 0 && unclipped.micro_batch <= MAX_MICRO_BATCH &&
                   can_fuse(&unclipped, unclipped.micro_batch)
               ? search(&unclipped)
               : (BatchPlan){.cost.seconds = INFINITY};
}

static void suggest(char **remedy, BatchPlan plan, const char *change) {
    if (fits(plan))
        string_join(remedy, ", or ", change);
}

// A reference of the image's shape shrinks with it, and any other keeps its size.
static Bucket at_resolution(Bucket bucket, int64_t side) {
    Bucket square = {side, side, bucket.references};
    for (int i = 0; i < bucket.references.count; i++)
        if (bucket.references.sizes[i].width_px == bucket.width_px &&
            bucket.references.sizes[i].height_px == bucket.height_px)
            square.references.sizes[i].width_px = square.references.sizes[i].height_px = (int32_t)side;
    return square;
}

// Names only changes that have been planned and fit. NULL if none does.
static char *find_remedy(const BatchRequest *r) {
    BatchRequest one_sample = *r;
    one_sample.micro_batch = 1;
    BatchRequest recomputing = one_sample, adafactor = one_sample, adapter = one_sample, smaller = one_sample;
    recomputing.recompute = RECOMPUTE_AUTO;
    adafactor.recipe.optimizer = OPTIMIZER_ADAFACTOR;
    adapter.recipe.model_type = MODEL_LORA;
    char *remedy = NULL;
    if (r->recompute == RECOMPUTE_NONE)
        suggest(&remedy, search(&recomputing), "drop --recompute none");
    if (r->micro_batch > 1)
        suggest(&remedy, search(&one_sample), "drop --micro-batch-size");
    suggest(&remedy, search_without_clipping(r), "turn clipping off with --max-grad-norm 0");
    if (!remedy && r->recipe.optimizer != OPTIMIZER_ADAFACTOR)
        suggest(&remedy, search(&adafactor), "use --optimizer adafactor");
    if (!remedy && r->recipe.model_type == MODEL_FULL)
        suggest(&remedy, search(&adapter), "train a LoRA");
    for (int64_t side = 1024; side >= 256 && !remedy; side /= 2) {
        Bucket bucket = at_resolution(r->data.largest, side);
        smaller.data = data_random(r->data.config, r->data.recipe, &bucket, 1, r->data.longest_text);
        smaller.data.has_masks = r->data.has_masks;
        if (bucket_tokens(smaller.data.largest) < bucket_tokens(r->data.largest) && fits(search(&smaller)))
            remedy = string_format("use --resolution %lld", (long long)side);
        data_release(&smaller.data);
    }
    return remedy;
}

BatchPlan batch_plan_choose(const BatchRequest *request) {
    BatchPlan plan = search_for_resume(request);
    BatchRequest as_planned = *request;
    as_planned.reserved_bytes = plan.reserved_bytes;
    if (!fits(plan)) {
        plan.remedy = find_remedy(&as_planned);
    } else if (plan.cost.streams) {
        double unclipped = search_without_clipping(&as_planned).cost.seconds;
        if (unclipped * NOTABLE_SAVING < plan.cost.seconds)
            log_note(
                "with clipping off (--max-grad-norm 0) each layer is updated as its gradient is ready: the "
                "run would fit in less memory, and by the plan take %.0f%% less time",
                100 * (1 - unclipped / plan.cost.seconds));
    }
    return plan;
}

static bool any_held_out(const SampleList *list) {
    for (int64_t i = 0; i < list->count; i++)
        if (list->samples[i].held_out)
            return true;
    return false;
}

static bool has_validation(const TrainData *data, Cache *cache) {
    if (json_array_size(json_object_get(cache_settings(cache), CACHE_VALIDATION_PROMPTS)))
        return true;
    if (data->cache)
        return any_held_out(&data->samples);
    // A plan or benchmark on random data stands for the run on this cache.
    SampleList list = {0};
    Error no_list;
    bool found = cache_load_samples(cache, NULL, &list, &no_list) && any_held_out(&list);
    sample_list_free(&list);
    return found;
}

static int64_t validation_bytes(const Runtime *runtime, const TrainData *data, Cache *cache) {
    const DeviceInfo *device = runtime_device(runtime);
    if (device->kind != DEVICE_CUDA || !cache || !has_validation(data, cache))
        return 0;
    int64_t megapixels = divide_up(bucket_all_tokens(data->largest) * TOKEN_PX * TOKEN_PX, MIB);
    return device->driver_bytes +
           VALIDATION_BYTES * megapixels * (runtime_precision(runtime) == DTYPE_BF16 ? 1 : 2);
}

BatchRequest batch_request(const TrainModel *m, const TrainData *data, Cache *cache, JobNeeds job) {
    const TrainOptions *o = m->options;
    int64_t reserved_bytes =
        options_given(o->parsed, "reserve") ? o->reserve_bytes : validation_bytes(m->runtime, data, cache);
    return (BatchRequest){m, *data, o->recipe, job, o->micro_batch_size, o->recompute, reserved_bytes};
}
