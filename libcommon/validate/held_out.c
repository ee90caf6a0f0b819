#include "validate/held_out.h"

#include "base/memory.h"
#include "cache-format/keys.h"
#include "checkpoint/run_folder.h"
#include "checkpoint/run_images.h"

#include <string.h>

int references_compare(const Sample *a, const Sample *b) {
    int order = a->reference_count - b->reference_count;
    for (int i = 0; !order && i < a->reference_count; i++)
        order = memcmp(&a->references[i].content, &b->references[i].content, sizeof(Hash));
    return order;
}

static int by_content(const void *left, const void *right) {
    const Sample *a = left, *b = right;
    int order = memcmp(&a->content, &b->content, sizeof a->content);
    order = order ? order : a->resolution - b->resolution;
    order = order ? order : strcmp(a->captions[0], b->captions[0]);
    return order ? order : references_compare(a, b);
}

#define IMAGES_KEY "held_out"

// From the sample list that the run was trained on, if the cache still has it.
static void take_from_own_list(HeldOut *held, Cache *cache, const ResultsIndex *index, const RunImages *run) {
    const char *name = json_get_string(results_index_run_settings(index), "samples");
    Hash id;
    Error absent; // dit-cache gc has removed it, or this is another cache
    if (!name || !hash_from_hex(name, &id) || !cache_load_samples(cache, &id, &held->list, &absent))
        return;
    for (const Sample *s = held->list.samples; s < held->list.samples + held->list.count; s++)
        if (s->held_out && run_images_holds_out(run, s->content))
            APPEND(held->samples, held->count, *s);
}

// From the cache's current sample list. `run` is NULL for a lone file.
static bool take_from_current_list(HeldOut *held, Cache *cache, const RunImages *run, Error *error) {
    Hash current;
    bool found;
    sample_list_free(&held->list);
    if (!cache_current_list(cache, &current, &found, error) ||
        (found && !cache_load_samples(cache, &current, &held->list, error)))
        return false;
    const Sample *first = held->list.samples, *end = first + held->list.count;
    bool is_same_dataset = !run, holds_any_out = false;
    for (const Sample *s = first; s < end; s++) {
        is_same_dataset = is_same_dataset || (!s->regularization && run_images_has_trained(run, s->content));
        holds_any_out |= s->held_out;
    }
    for (const Sample *s = first; s < end; s++) {
        bool is_unseen = !run || !(run->has_unknown || run_images_has_trained(run, s->content));
        if (run && run->held_out.count ? run_images_holds_out(run, s->content)
                                       : s->held_out && is_same_dataset && is_unseen)
            APPEND(held->samples, held->count, *s);
    }
    if (held->count || !run || !(holds_any_out || run->held_out.count))
        return true;
    held->why_not =
        run->held_out.count ? "the cache no longer has the images that it held out; prepare them again"
        : run->has_unknown  ? "its sample list is gone from the cache, so it may have trained on any image"
        : is_same_dataset   ? "it trained on the images that the cache now holds out"
                            : "it held no images out, and the cache now has another dataset";
    return true;
}

static Hash hash_of_pair(const Sample *sample) {
    Hasher *hasher = hasher_new();
    hasher_add(hasher, &sample->content, sizeof(Hash));
    for (int i = 0; i < sample->reference_count; i++)
        hasher_add(hasher, &sample->references[i].content, sizeof(Hash));
    return hasher_finish(hasher);
}

static json_t *contents_of(const HeldOut *held) {
    json_t *contents = json_object();
    for (const Sample *s = held->samples; s < held->samples + held->count; s++)
        json_object_set_new(contents, hash_hex(s->reference_count ? hash_of_pair(s) : s->content).text,
                            s->reference_count ? json_string(hash_hex(s->content).text) : json_true());
    return contents;
}

// Whether these include all the images of the run's loss curve so far, except those that it has since trained
// on. A curve is never replaced by one on fewer images, because its pruned steps cannot be measured again.
static bool has_images_of_curve(const HeldOut *held, const ResultsIndex *index, const RunImages *run) {
    json_auto_t *contents = contents_of(held);
    const char *name;
    json_t *value;
    json_object_foreach(json_object_get(index->record, IMAGES_KEY), name, value) {
        Hash content;
        if (!json_object_get(contents, name) &&
            hash_from_hex(json_is_string(value) ? json_string_value(value) : name, &content) &&
            !run_images_has_trained(run, content))
            return false;
    }
    return true;
}

static bool take_for_run(HeldOut *held, Cache *cache, ResultsIndex *index, Error *error) {
    json_unpack(results_index_run_settings(index), "{s:F}", "--guidance-scale", &held->guidance);
    RunImages run;
    bool ok = run_images_load(index->output_dir, cache, &run, error);
    if (ok)
        take_from_own_list(held, cache, index, &run);
    if (ok && !held->count) {
        ok = take_from_current_list(held, cache, &run, error);
        if (ok && !has_images_of_curve(held, index, &run)) {
            held->count = 0;
            held->why_not =
                "the cache no longer has all the images and references of its curve; prepare them again";
        }
    }
    if (held->count)
        json_object_set_new(index->record, IMAGES_KEY, contents_of(held));
    run_images_release(&run);
    return ok;
}

bool held_out_find(HeldOut *held, Cache *cache, ResultsIndex *index, int64_t limit, Error *error) {
    *held = (HeldOut){.guidance = 1};
    bool ok = index && folder_is_run(index->output_dir) ? take_for_run(held, cache, index, error)
                                                        : take_from_current_list(held, cache, NULL, error);
    if (!ok || !held->count)
        return ok;
    qsort(held->samples, (size_t)held->count, sizeof(Sample), by_content);
    held->count = limit ? min_i64(held->count, limit) : held->count;
    return cache_check_complete(cache, &(SampleList){.count = held->count, .samples = held->samples}, error);
}

bool held_out_was_trained_by(const HeldOut *held, Cache *cache, const char *run) {
    RunImages images;
    Error damaged;
    bool may_have_trained = !run_images_load(run, cache, &images, &damaged) || images.has_unknown;
    for (int64_t i = 0; i < held->count; i++)
        may_have_trained = may_have_trained || run_images_has_trained(&images, held->samples[i].content);
    run_images_release(&images);
    return may_have_trained;
}

void held_out_release(HeldOut *held) {
    sample_list_free(&held->list);
    free(held->samples);
}

Hash held_out_basis(const HeldOut *held, const Cache *cache, Hash model) {
    Hasher *hasher = hasher_new();
    hasher_add(hasher, &model, sizeof model);
    hasher_add(hasher, &held->guidance, sizeof held->guidance);
    for (const Sample *s = held->samples; s < held->samples + held->count; s++) {
        Hash keys[] = {cache_latent_key(cache, s, 0), cache_text_key(cache, s->captions[0]), s->mask_content};
        hasher_add(hasher, keys, sizeof keys);
        for (int i = 0; i < s->reference_count; i++) {
            Hash key = cache_latent_key(cache, &s->references[i], 0);
            hasher_add(hasher, &key, sizeof key);
        }
    }
    return hasher_finish(hasher);
}
