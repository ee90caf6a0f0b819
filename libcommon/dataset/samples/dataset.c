#include "dataset/samples/dataset.h"

#include "base/random.h"
#include "dataset/samples/buckets.h"
#include "dataset/samples/hold_out.h"
#include "dataset/samples/ids.h"

#include <string.h>

static BucketRule bucket_rule(const ShapeRule *shapes, int64_t resolution) {
    return (BucketRule){.resolution = (int)resolution,
                        .step_px = (int)shapes->step_px,
                        .minimum_px = (int)shapes->minimum_px,
                        .upscale = shapes->upscale,
                        .base_width = shapes->base_width,
                        .base_height = shapes->base_height,
                        .base_only = !shapes->enable_buckets,
                        .by_short_side = shapes->resolution_type == RESOLUTION_SHORT_SIDE,
                        .min_side_px = (int)shapes->min_side_px,
                        .max_side_px = (int)shapes->max_side_px,
                        .aspects = shapes->aspects.items,
                        .aspect_count = shapes->aspects.count};
}

static bool check_described_limits(const ShapeRule *shapes, int width, int height, Error *error) {
    double aspect = (double)width / height;
    if ((int64_t)width * height < shapes->minimum_area)
        return fail(error,
                    "too small: %dx%d is under the description's minimum_image_size; lower that to use it",
                    width, height);
    return (aspect >= shapes->minimum_aspect &&
            (shapes->maximum_aspect == 0 || aspect <= shapes->maximum_aspect)) ||
           fail(error, "too narrow: %dx%d is outside the description's aspect ratios; widen them to use it",
                width, height);
}

// Random crops are spread over the room that the image leaves, one in each equal part, and follow from its
// bytes.
static void cut_variants(Sample *sample, const ShapeRule *shapes, const FileFacts *facts, Rect crop,
                         Pool *pool) {
    int64_t room_x = sample->width - crop.width, room_y = sample->height - crop.height,
            places = max_i64(room_x, room_y) + 1;
    int64_t crops = shapes->crop_style == CROP_RANDOM ? min_i64(shapes->crop_variants, places) : 1;
    SampleVariant *variants = pool_keep(pool, NEW(SampleVariant, crops * (shapes->flip ? 2 : 1)));
    uint64_t seed;
    memcpy(&seed, sample->content.bytes, sizeof seed);
    Random random = random_stream(seed, RANDOM_CROP, (uint64_t)sample->resolution);
    int pipeline = facts->notes & IMAGE_NOTE_TURNED_BY_TEXT ? PIPELINE_TEXT_ORIENTATION
                   : facts->notes & IMAGE_NOTE_PROFILE      ? PIPELINE_COLOUR_PROFILE
                                                            : PIPELINE_PLAIN;
    for (int64_t i = 0; i < crops; i++) {
        int64_t first = places * i / crops, offset = places;
        if (shapes->crop_style == CROP_RANDOM)
            offset = first + random_below(&random, places * (i + 1) / crops - first);
        if (shapes->crop_style != CROP_CENTRE) {
            crop.x = (int)min_i64(offset, room_x);
            crop.y = (int)min_i64(offset, room_y);
        }
        for (int flip = 0; flip <= shapes->flip; flip++)
            variants[sample->variant_count++] =
                (SampleVariant){crop.x, crop.y, crop.width, crop.height, flip, pipeline};
    }
    sample->variants = variants;
}

static Hash hash_with_word(Hash hash, const char *word) {
    Hasher *hasher = hasher_new();
    hasher_add(hasher, &hash, sizeof hash);
    hasher_add_string(hasher, word);
    return hasher_finish(hasher);
}

static void attach_mask(Sample *sample, const Survey *survey, const Entry *entry) {
    const FileFacts *facts = &survey->known[entry->mask].facts;
    sample->mask_path = survey->files[entry->mask].path;
    sample->mask_content =
        entry->mask == entry->file ? hash_with_word(facts->content, "opacity") : facts->content;
    if (facts->notes & IMAGE_NOTE_TURNED_BY_TEXT) // a mask's key has no pipeline
        sample->mask_content = hash_with_word(sample->mask_content, "turned");
}

static bool make_sample(Dataset *dataset, const Entry *entry, int64_t resolution, Sample *sample,
                        Error *error) {
    const FileFacts *facts = entry_facts(dataset->entries, entry);
    const ShapeRule *shapes = &entry->subset->shapes;
    BucketRule rule = bucket_rule(shapes, resolution);
    Placement placement;
    if (!check_described_limits(shapes, facts->width, facts->height, error) ||
        !bucket_place(&rule, facts->width, facts->height, &placement, error))
        return false;
    *sample = (Sample){.path = entry->found.path,
                       .content = facts->content,
                       .width = facts->width,
                       .height = facts->height,
                       .resolution = rule.resolution,
                       .bucket_width = placement.width,
                       .bucket_height = placement.height,
                       .repeats = entry->repeats,
                       .loss_weight = 1,
                       .held_out = entry->subset->held_out,
                       .regularization = entry->subset->regularization,
                       .mask_path = "",
                       .caption_count = entry->caption.count,
                       .captions = (const char *const *)entry->caption.texts};
    cut_variants(sample, shapes, facts, placement.crop, &dataset->pool);
    if (entry->mask != NO_MASK)
        attach_mask(sample, &dataset->entries->survey, entry);
    return true;
}

// An entry is used at every resolution or at none.
static bool add_entry(Dataset *dataset, Entry *entry) {
    IntList resolutions = entry->subset->shapes.resolutions;
    Error error;
    for (int64_t i = 0; i < resolutions.count; i++) {
        dataset->origins[dataset->count + i] = entry;
        if (!make_sample(dataset, entry, resolutions.items[i], &dataset->samples[dataset->count + i],
                         &error)) {
            entry->found.problem = string_copy(error.message);
            return false;
        }
    }
    dataset->count += resolutions.count;
    return true;
}

static void add_entries(Dataset *dataset, Entries *entries) {
    int64_t taken = 0; // from this subset
    for (Entry *entry = entries->items; entry < entries->items + entries->count; entry++) {
        if (entry > entries->items && entry->subset != entry[-1].subset)
            taken = 0;
        entry->unused |= entry->subset->max_images > 0 && taken == entry->subset->max_images;
        taken += entry_is_used(entry) && add_entry(dataset, entry);
    }
}

// A file that several subsets take at one resolution has _2, _3 and so on after its later ids.
static void name_samples(Dataset *dataset, int64_t first, SampleIds ids) {
    HashMap uses = {0};
    for (Sample *sample = dataset->samples + first; sample < dataset->samples + dataset->count; sample++) {
        char *id = sample_id(&ids, sample->path, sample->resolution);
        Hash key = hash_string(id);
        int64_t use = max_i64(hash_map_get(&uses, key), 0) + 1;
        hash_map_set(&uses, key, use);
        if (use > 1)
            string_append(&id, "_%lld", (long long)use);
        sample->id = pool_keep(&dataset->pool, id);
    }
    hash_map_free(&uses);
    sample_ids_free(&ids);
}

// The one that is replaced is left with no repeats.
static void replace_kept(Dataset *dataset, int64_t kept) {
    HashMap places = {0}; // by id
    for (int64_t i = 0; i < kept; i++)
        hash_map_set(&places, hash_string(dataset->samples[i].id), i);
    for (int64_t i = kept; i < dataset->count; i++) {
        int64_t place = hash_map_get(&places, hash_string(dataset->samples[i].id));
        if (place == HASH_MAP_ABSENT)
            continue;
        const Subset *subset = dataset->origins[i]->subset;
        dataset->samples[i].held_out |=
            dataset->samples[place].held_out && subset->keeps_sides && !subset->regularization;
        dataset->samples[place] = dataset->samples[i];
        dataset->origins[place] = dataset->origins[i];
        dataset->samples[i].repeats = 0;
    }
    hash_map_free(&places);
}

// Returns how many went.
static int64_t drop_unrepeated(Dataset *dataset) {
    int64_t before = dataset->count;
    dataset->count = dataset->added_count = 0;
    for (int64_t i = 0; i < before; i++) {
        if (dataset->samples[i].repeats == 0)
            continue;
        dataset->added_count += dataset->origins[i] != NULL;
        dataset->origins[dataset->count] = dataset->origins[i];
        dataset->samples[dataset->count++] = dataset->samples[i];
    }
    return before - dataset->count;
}

static void split_and_balance(Dataset *dataset, const SampleList *previous, Balance balance) {
    double *splits = NEW(double, dataset->count);
    bool adds_regularization = false;
    for (int64_t i = 0; i < dataset->count; i++) {
        const Entry *origin = dataset->origins[i];
        splits[i] = origin && !origin->subset->regularization ? origin->subset->validation_split : 0;
        adds_regularization |= origin && origin->subset->regularization;
    }
    hold_out(dataset->samples, splits, dataset->count, previous);
    free(splits);
    balance_regularization(dataset->samples, dataset->count, adds_regularization ? balance : BALANCE_NONE);
    dataset->surplus = drop_unrepeated(dataset);
}

Dataset dataset_build(Entries *entries, const SampleList *previous, bool append, Balance balance) {
    int64_t kept = append ? previous->count : 0, capacity = kept;
    for (int64_t i = 0; i < entries->count; i++)
        capacity += entries->items[i].subset->shapes.resolutions.count;
    Dataset dataset = {NEW(Sample, capacity), NEW(const Entry *, capacity), kept, .entries = entries};
    for (int64_t i = 0; i < kept; i++)
        dataset.samples[i] = previous->samples[i];
    add_entries(&dataset, entries);
    name_samples(&dataset, kept, sample_ids_new(previous, append ? NULL : &entries->survey.places));
    replace_kept(&dataset, kept);
    drop_unrepeated(&dataset);
    split_and_balance(&dataset, previous, balance);
    return dataset;
}

void dataset_free(Dataset *dataset) {
    pool_free(&dataset->pool);
    free(dataset->samples);
    free((void *)dataset->origins);
    *dataset = (Dataset){0};
}
