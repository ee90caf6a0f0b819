#include "train/batch_plan.h"

#include "base/log.h"
#include "base/memory.h"
#include "engine/state_file.h"
#include "train/passes.h"

#include <math.h>

// What dit-validate takes besides the driver at 1024 px in bf16, with its weights streamed. A test holds it
// to this.
#define VALIDATION_BYTES (2 * GIB)
// A change of flags that would save this much time is worth a line.
static const double NOTABLE_SAVING = 1.15;

typedef struct {
    int64_t micro_batch;
    bool updates_in_pass;
} Layout;

typedef struct {
    Trainer *t;
    const LayoutRequest *request;
    int64_t reserved_bytes;
    Layout layout; // the best so far
    Candidate outcome;
} Search;

static bool fits(Candidate outcome) {
    return isfinite(outcome.seconds);
}

static RuntimeNeeds describe_needs(const Search *s) {
    const Trainer *t = s->t;
    const Dataset *d = &t->dataset;
    int64_t floats = d->micro_batch * t->window.width + (t->lora ? 4 * adapter_largest_part(t->lora) : 0) +
                     dataset_most_step_tokens(d);
    return (RuntimeNeeds){.host_bytes = s->request->host_bytes + STATE_FILE_HOST_BYTES +
                                        floats * (int64_t)sizeof(float) + order_host_bytes(&d->order) +
                                        loader_host_bytes(d, runtime_precision(t->runtime)) +
                                        modulation_window_host_bytes(&t->window),
                          .disk_bytes = s->request->disk_bytes,
                          .recompute = t->options->recompute,
                          .stream_all = t->options->stream_weights == STREAM_WEIGHTS_ALL,
                          .step = {{passes_largest(t), passes_a_step(t)}, {t->optimizer.update, 1}},
                          .reserved_bytes = s->reserved_bytes,
                          .spill_folder = s->request->spill_folder};
}

static void build(Trainer *t, Layout layout, PassesWanted wanted) {
    t->dataset.micro_batch = layout.micro_batch;
    t->updates_in_pass = layout.updates_in_pass;
    passes_build(t, wanted);
}

static Candidate try_layout(const Search *s, Layout layout) {
    build(s->t, layout, LARGEST_PASS);
    RuntimeNeeds needs = describe_needs(s);
    return runtime_try_plan(s->t->runtime, &needs);
}

// With this micro-batch, or with any that divides the batch if it is 0. Past a size that is slower than the
// one before, only the whole batch can be better: it may need no gradient in fp32, or none at all.
static bool search(Search *s, int64_t only) {
    Trainer *t = s->t;
    int64_t batch = t->options->recipe.batch_size;
    Layout *layouts = NEW(Layout, batch + 1);
    Candidate *outcomes = NEW(Candidate, batch + 1);
    int count = 0;
    bool improves = true;
    for (int64_t size = 1; size <= batch; size++) {
        if (only ? size != only : batch % size || !(improves || (size == batch && !t->lora)))
            continue;
        t->dataset.micro_batch = size;
        for (int joined = 0, can_join = passes_can_update(t); joined <= can_join; joined++, count++) {
            layouts[count] = (Layout){size, joined};
            outcomes[count] = try_layout(s, layouts[count]);
        }
        improves = fits(outcomes[count - 1]) &&
                   (count == 1 || outcomes[count - 1].seconds < outcomes[count - 2].seconds);
    }
    int best = speed_choose(outcomes, count);
    s->layout = layouts[best];
    s->outcome = outcomes[best];
    free(layouts);
    free(outcomes);
    return fits(s->outcome);
}

static bool any_held_out(const SampleList *list) {
    for (int64_t i = 0; i < list->count; i++)
        if (list->samples[i].held_out)
            return true;
    return false;
}

static bool has_validation(const Trainer *t) {
    if (json_array_size(json_object_get(cache_settings(t->cache), CACHE_VALIDATION_PROMPTS)))
        return true;
    if (t->dataset.cache)
        return any_held_out(&t->dataset.samples);
    // A plan or benchmark on random data stands for the run on this cache.
    SampleList list = {0};
    Error no_list;
    bool found = cache_load_samples(t->cache, NULL, &list, &no_list) && any_held_out(&list);
    sample_list_free(&list);
    return found;
}

static int64_t validation_bytes(const Trainer *t) {
    const DeviceInfo *device = runtime_device(t->runtime);
    if (device->kind != DEVICE_CUDA || !t->cache || !has_validation(t))
        return 0;
    Bucket bucket = t->dataset.buckets[t->dataset.largest_bucket];
    return device->driver_bytes + VALIDATION_BYTES * divide_up(bucket.width_px * bucket.height_px, MIB) *
                                      (runtime_precision(t->runtime) == DTYPE_BF16 ? 1 : 2);
}

static void say_cost_of_reserve(const Search *s) {
    Search unreserved = {s->t, .request = s->request};
    double slowdown = s->outcome.seconds / try_layout(&unreserved, s->layout).seconds - 1;
    log_note("leaving %s of the GPU to dit-validate, which by the plan makes a step %.0f%% slower; --reserve "
             "0 takes it back",
             format_bytes(s->reserved_bytes).text, 100 * fmax(slowdown, 0));
}

static bool search_beside_validation(Search *s, int64_t only) {
    const TrainOptions *o = s->t->options;
    s->reserved_bytes = o->has_reserve ? o->reserve_bytes : validation_bytes(s->t);
    bool found = search(s, only);
    if (o->has_reserve || !s->reserved_bytes)
        return found;
    if (found) {
        say_cost_of_reserve(s);
        return true;
    }
    int64_t wanted = s->reserved_bytes;
    s->reserved_bytes = 0;
    if (!search(s, only))
        return false;
    log_note(
        "the GPU has no room for dit-validate's %s beside this run; validate after it, or on another GPU",
        format_bytes(wanted).text);
    return true;
}

static bool search_keeping_size(Search *s) {
    const TrainOptions *o = s->t->options;
    int64_t asked = o->micro_batch_size, kept = s->request->kept_micro_batch;
    bool can_keep = !asked && kept > 0 && o->recipe.batch_size % kept == 0;
    if (can_keep && search_beside_validation(s, kept))
        return true;
    bool found = search_beside_validation(s, asked);
    if (found && kept && s->layout.micro_batch != kept)
        log_warning("the run took %lld samples a pass and now takes %lld, %s; that changes rounding only",
                    (long long)kept, (long long)s->layout.micro_batch,
                    asked      ? "as --micro-batch-size asks"
                    : can_keep ? "because more do not fit"
                               : "because --train-batch-size changed");
    return found;
}

// The best that other options could do. The trainer's graphs are then theirs.
static Candidate try_options(const Search *s, TrainOptions changed, int64_t only) {
    TrainOptions own = *s->t->options;
    Search other = *s;
    *s->t->options = changed;
    search(&other, only);
    *s->t->options = own;
    return other.outcome;
}

// Infinitely slow where clipping is not all that keeps the updates out of the pass.
static Candidate try_without_clipping(const Search *s) {
    Recipe *recipe = &s->t->options->recipe;
    TrainOptions changed = *s->t->options;
    double own = recipe->max_grad_norm;
    changed.recipe.max_grad_norm = recipe->max_grad_norm = 0;
    s->t->dataset.micro_batch = recipe->batch_size;
    bool would_join = own > 0 && passes_can_update(s->t);
    recipe->max_grad_norm = own;
    return would_join ? try_options(s, changed, recipe->batch_size) : (Candidate){.seconds = INFINITY};
}

static void suggest(char **remedy, Candidate outcome, const char *change) {
    if (fits(outcome))
        string_append(remedy, "%s%s", *remedy ? ", or " : "", change);
}

static void suggest_resolution(const Search *s, char **remedy) {
    Bucket *bucket = &s->t->dataset.buckets[s->t->dataset.largest_bucket], own = *bucket;
    for (int64_t side = 1024; side >= 256 && !*remedy; side /= 2) {
        *bucket = (Bucket){side, side};
        if (bucket_tokens(*bucket) < bucket_tokens(own) && fits(try_options(s, *s->t->options, 1)))
            *remedy = string_format("use --resolution %lld", (long long)side);
    }
    *bucket = own;
}

// Each is planned before it is named. NULL if none fits.
static char *find_remedy(const Search *s) {
    const TrainOptions *o = s->t->options;
    TrainOptions recomputing = *o, lighter = *o, adapter = *o;
    recomputing.recompute = RECOMPUTE_AUTO;
    lighter.recipe.optimizer = OPTIMIZER_ADAFACTOR;
    adapter.recipe.model_type = MODEL_LORA;
    char *remedy = NULL;
    if (o->recompute == RECOMPUTE_NONE)
        suggest(&remedy, try_options(s, recomputing, 1), "drop --recompute none");
    if (o->micro_batch_size > 1)
        suggest(&remedy, try_options(s, *o, 1), "drop --micro-batch-size");
    suggest(&remedy, try_without_clipping(s), "turn clipping off with --max-grad-norm 0");
    if (!remedy && o->recipe.optimizer != OPTIMIZER_ADAFACTOR)
        suggest(&remedy, try_options(s, lighter, 1), "use --optimizer adafactor");
    if (!remedy && o->recipe.model_type == MODEL_FULL)
        suggest(&remedy, try_options(s, adapter, 1), "train a LoRA");
    suggest_resolution(s, &remedy);
    return remedy;
}

static void mention_clipping(const Search *s) {
    Candidate unclipped = s->outcome.streams ? try_without_clipping(s) : (Candidate){.seconds = INFINITY};
    if (unclipped.seconds * NOTABLE_SAVING < s->outcome.seconds)
        log_note("with clipping off (--max-grad-norm 0) each layer is updated as its gradient is ready: the "
                 "run would fit in less memory, and by the plan take %.0f%% less time",
                 100 * (1 - unclipped.seconds / s->outcome.seconds));
}

bool layout_plan(Trainer *t, const LayoutRequest *request, Error *error) {
    Search s = {t, .request = request};
    char *remedy = NULL;
    if (search_keeping_size(&s))
        mention_clipping(&s);
    else
        remedy = find_remedy(&s);
    build(t, s.layout, EVERY_PASS);
    t->model.adapter = t->lora;
    RuntimeNeeds needs = describe_needs(&s);
    needs.remedy = remedy;
    bool ok = trainer_bind(t, error) && runtime_plan(t->runtime, &needs, error);
    free(remedy);
    return ok;
}
