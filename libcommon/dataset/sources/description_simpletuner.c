// SimpleTuner's multidatabackend.json: a list of entries, for images, their masks and references, and its own
// caches.
#include "dataset/sources/description_keys.h"

#include "base/document.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/names.h"
#include "base/words.h"
#include "peers/peer.h"

#include <math.h>
#include <string.h>

static const DescriptionKey keys[] = {
    {"instance_data_dir", KEY_RENAMED, "sources"},
    {"instance_prompt", KEY_SAME, NULL},
    {"is_regularisation_data|is_regularization_data", KEY_RENAMED, "regularization"},
    {"max_num_samples|minimum_aspect_ratio|maximum_aspect_ratio", KEY_SAME, NULL},
    {"id|type|dataset_type|resolution|resolution_type|minimum_image_size|repeats|crop_style|crop_aspect|"
     "crop_aspect_buckets|caption_strategy|caption_shuffle|conditioning_data|probability|maximum_image_size|"
     "target_downsample_size|train_batch_size",
     KEY_CUSTOM, NULL},
    {"disabled|disable|crop|prepend_instance_prompt|only_instance_prompt|disable_multiline_split", KEY_SWITCH,
     NULL},
    {"cache_dir|cache_dir_vae|cache_file_suffix|metadata_backend|metadata_update_interval|text_embeds|"
     "image_embeds|default|write_batch_size|vae_cache_clear_each_epoch|vae_cache_ondemand|vae_cache_disable|"
     "skip_file_discovery|preserve_data_backend_cache|hash_filenames|ignore_epochs|disable_validation|"
     "compress_cache|parquet",
     KEY_UNNEEDED, NULL},
    {"delete_unwanted_images|delete_problematic_images", KEY_UNUSED,
     "such images are left out and listed, and none is deleted"},
    {"start_epoch|start_step|end_epoch|end_step", KEY_REFUSED,
     "train in stages, each from the last with --init-lora"},
    {"caption_filter_list", KEY_REFUSED, "edit the captions beforehand"},
    {"max_upscale_threshold", KEY_REFUSED, "use minimum_image_size"},
    {"conditioning|slider_strength|timestep_sampling_offset|delete_nsfw_images|grounding", KEY_REFUSED,
     "remove it"},
    {0}};

static const char *text_of(const json_t *entry, const char *key, const char *absent) {
    const json_t *value = json_object_get(entry, key);
    // A value of another type matches no choice, and so is reported.
    return json_is_string(value)                     ? json_string_value(value)
           : value && !json_is_null(value) && absent ? "(no text)"
                                                     : absent;
}

static bool has_text(const json_t *entry, const char *key, const char *absent, const char *choices) {
    AUTO_FREE char *keyword = as_keyword(text_of(entry, key, absent));
    return name_position(keyword, choices) >= 0;
}

// An entry with a mistyped value here counts as enabled, so that the value is reported.
static bool is_disabled(const json_t *entry) {
    return (description_is_on(entry, "disabled") || description_is_on(entry, "disable")) &&
           value_is_switch(json_object_get(entry, "disabled")) &&
           value_is_switch(json_object_get(entry, "disable"));
}

static bool check_local(const json_t *entry, Error *error) {
    if (!has_text(entry, "type", "local", "local"))
        return fail_usage(error,
                          "type %.40s is not supported; copy the images to a folder, and give type local and "
                          "instance_data_dir",
                          text_of(entry, "type", ""));
    return text_of(entry, "instance_data_dir", NULL) || fail(error, "it has no instance_data_dir; add one");
}

static bool take_sizes(const json_t *entry, json_t *settings, Error *error) {
    double resolution = 0, minimum = 0;
    if (!description_number(entry, "resolution", &resolution, error) ||
        !description_number(entry, "minimum_image_size", &minimum, error))
        return false;
    const char *usual = resolution > 0 && resolution < 16 ? "area" : "pixel_area";
    if (!has_text(entry, "resolution_type", usual, "pixel_area|area|pixel"))
        return fail(error, "resolution_type must be pixel_area, area or pixel; correct it");
    bool megapixels = has_text(entry, "resolution_type", usual, "area"),
         short_side = has_text(entry, "resolution_type", usual, "pixel");
    if (json_object_get(entry, "resolution_type"))
        json_object_set_new(settings, "resolution-type", json_string(short_side ? "pixel" : "pixel_area"));
    if (json_object_get(entry, "minimum_image_size")) {
        json_object_set_new(settings, "minimum-image-size", json_integer(short_side ? llround(minimum) : 0));
        json_object_set_new(settings, "minimum-area",
                            json_integer(short_side ? 0 : llround(minimum * (megapixels ? 1e6 : minimum))));
    }
    int64_t side = megapixels ? llround(sqrt(resolution * 1e6) / 64) * 64 : llround(resolution);
    return resolution == 0 ||
           description_set(settings, "resolution", "resolution", json_integer(side), error);
}

// Each is a ratio, or an object with one.
static json_t *aspect_list(const json_t *buckets) {
    json_t *aspects = json_array();
    for (size_t i = 0; i < json_array_size(buckets); i++) {
        json_t *bucket = json_array_get(buckets, i), *aspect = json_object_get(bucket, "aspect");
        json_array_append(aspects, aspect ? aspect : bucket);
    }
    return aspects;
}

static bool take_crop(Description *description, const json_t *entry, json_t *settings, Error *error) {
    bool crops = description_is_on(entry, "crop"), closest = has_text(entry, "crop_aspect", "", "closest");
    if (!crops || !closest)
        description_mark_unneeded(description, entry, "crop_aspect_buckets");
    if (!crops) {
        description_mark_unneeded(description, entry, "crop_style");
        description_mark_unneeded(description, entry, "crop_aspect");
        return true;
    }
    if (!has_text(entry, "crop_aspect", "square", "square|preserve|closest"))
        return fail_usage(error, "crop_aspect %.40s is not supported; use square, preserve or closest",
                          text_of(entry, "crop_aspect", ""));
    json_object_set_new(settings, "enable-bucket",
                        json_boolean(!has_text(entry, "crop_aspect", "square", "square")));
    const char *style =
        has_text(entry, "crop_style", "", "centre") ? "center" : text_of(entry, "crop_style", "random");
    return description_set(settings, "crop_style", "crop-style", json_string(style), error) &&
           (!closest || description_set(settings, "crop_aspect_buckets", "crop-aspect-buckets",
                                        aspect_list(json_object_get(entry, "crop_aspect_buckets")), error));
}

// With crop, SimpleTuner shrinks an image to this size and cuts the bucket out of that. Up to the
// resolution, that just covers the bucket, as here.
static bool check_downsampling(Description *description, const json_t *entry, Error *error) {
    double size = 0, resolution = 0;
    if (!description_number(entry, "target_downsample_size", &size, error) ||
        !description_number(entry, "resolution", &resolution, error))
        return false;
    if (!description_is_on(entry, "crop") || size == 0) {
        description_mark_unneeded(description, entry, "maximum_image_size");
        description_mark_unneeded(description, entry, "target_downsample_size");
    } else if (resolution == 0) {
        description_warn(description, "target_downsample_size is taken to be the resolution, which its entry "
                                      "does not give; add resolution to the entry");
    } else if (size > resolution) {
        return fail_refused(error, "target_downsample_size above the entry's resolution, with crop,",
                            DOWNSAMPLE_REMEDY);
    }
    return true;
}

static bool take_repeats(const json_t *entry, json_t *settings, Error *error) {
    double extra_passes = -1;
    return description_number(entry, "repeats", &extra_passes, error) &&
           (extra_passes < 0 ||
            description_set(settings, "repeats", "repeats", json_real(extra_passes + 1), error));
}

// SimpleTuner draws the entries by these weights until each is used up. That puts some early in an epoch and
// others late, which no number of repeats does. `*first` is the first entry's, or 0.
static bool check_probability(Description *description, const json_t *entry, double *first, Error *error) {
    double probability = 1;
    if (!description_number(entry, "probability", &probability, error))
        return false;
    if (probability == 0)
        return fail_refused(error, "probability 0", "disable the entry");
    description_mark_unneeded(description, entry, "probability");
    *first = *first == 0 ? probability : *first;
    if (probability != *first)
        description_warn(
            description,
            "probability has no effect: as in SimpleTuner, each entry comes whole in every epoch, "
            "but here they are shuffled evenly; weigh one with its repeats");
    return true;
}

// It wins over the config file's, and a run has only one.
static bool take_batch_size(Description *description, const json_t *entry, Error *error) {
    double batch = 0, earlier = json_get_number(description->training, "train-batch-size");
    if (!description_number(entry, "train_batch_size", &batch, error))
        return false;
    if (batch > 1024 || batch != floor(batch))
        return fail(error, "train_batch_size must be a whole number up to 1024; correct it");
    if (json_array_size(description->subsets) > 0 && batch != earlier)
        description_warn(description, "a run has one train_batch_size, so all entries take the smallest "
                                      "that any of them gives");
    if (batch >= 1 && (earlier == 0 || batch < earlier))
        json_object_set_new(description->training, "train-batch-size", json_integer((json_int_t)batch));
    return true;
}

static bool take_shuffle(Description *description, json_t *shuffle, json_t *settings, Error *error) {
    static const DescriptionKey shuffle_keys[] = {
        {"count|position_start|split_on", KEY_CUSTOM, NULL},
        {"enable|include_original", KEY_SWITCH, NULL},
        {"seed", KEY_UNUSED, "the orders of a caption's tags follow from its text"},
        {0}};
    double count = 1, kept = 0;
    if (value_is_on(shuffle) && !json_is_object(shuffle))
        return fail(error, "caption_shuffle must be a table; write {\"enable\": true}");
    description_take_keys(description, shuffle_keys, shuffle, NULL);
    if (!description_is_on(shuffle, "enable"))
        return true;
    if (!has_text(shuffle, "split_on", "comma", "comma|space|period"))
        return fail(error, "split_on must be comma, space or period; correct it");
    if (json_object_get(shuffle, "include_original") && !description_is_on(shuffle, "include_original"))
        description_warn(
            description,
            "include_original has no effect: a caption's own order is always one of its variants");
    if (!description_number(shuffle, "count", &count, error) ||
        !description_number(shuffle, "position_start", &kept, error))
        return false;
    // SimpleTuner prepends the instance prompt after the shuffle. Here it is part of the first tag.
    kept = fmax(kept, json_object_get(settings, "caption-prefix") != NULL);
    const char *separator = has_text(shuffle, "split_on", "", "space")    ? " "
                            : has_text(shuffle, "split_on", "", "period") ? "."
                                                                          : ",";
    json_object_update_new(settings,
                           json_pack("{s:b, s:s, s:I}", "shuffle-caption", true, "caption-separator",
                                     separator, "keep-tokens", (json_int_t)kept));
    return description_set(settings, "caption_shuffle", "caption-variants",
                           json_integer((json_int_t)count + 1), error);
}

static bool take_captions(Description *description, const json_t *entry, json_t *settings, Error *error) {
    const char *strategy = description_is_on(entry, "only_instance_prompt")
                               ? "instanceprompt"
                               : text_of(entry, "caption_strategy", NULL);
    if (has_text(entry, "caption_strategy", "", "parquet|huggingface|csv|webshart"))
        return fail_usage(
            error,
            "caption_strategy %s is not supported; put the captions in metadata.jsonl or metadata.csv "
            "beside the images, and use textfile",
            text_of(entry, "caption_strategy", ""));
    if (description_is_on(entry, "only_instance_prompt") &&
        !has_text(entry, "caption_strategy", "instanceprompt", "instanceprompt"))
        description_warn(description, "caption_strategy has no effect beside only_instance_prompt");
    if (description_is_on(entry, "disable_multiline_split"))
        json_object_set_new(settings, "caption-lines", json_string("all"));
    if (description_is_on(entry, "prepend_instance_prompt") &&
        !(strategy && strcasecmp(strategy, "instanceprompt") == 0)) {
        if (json_object_set(settings, "caption-prefix", json_object_get(settings, "instance-prompt")) != 0)
            return fail(error, "prepend_instance_prompt needs an instance_prompt in the same entry; add one");
        json_object_del(settings, "instance-prompt");
    }
    return (!strategy || description_set(settings, "caption_strategy", "caption-strategy",
                                         json_string(strategy), error)) &&
           take_shuffle(description, json_object_get(entry, "caption_shuffle"), settings, error);
}

static bool take_conditioning_entry(const json_t *other, json_t *settings, Error *error) {
    bool is_mask = has_text(other, "conditioning_type", "", "mask|segmentation");
    if (!is_mask && !has_text(other, "conditioning_type", "", "reference_strict|reference_loose"))
        return fail_usage(error, "its conditioning is not of conditioning_type mask, reference_strict or "
                                 "reference_loose, the only ones supported; remove conditioning_data");
    if (!check_local(other, error))
        return fail_within(error, is_mask ? "its masks" : "its references");
    json_t *folder = json_object_get(other, "instance_data_dir");
    if (is_mask && json_object_get(settings, "mask-dir"))
        return fail(error, "it has several entries of masks; keep one");
    if (is_mask)
        return json_object_set(settings, "mask-dir", folder) == 0;
    if (!json_object_get(settings, "reference-dir"))
        json_object_set_new(settings, "reference-dir", json_array());
    return json_array_append(json_object_get(settings, "reference-dir"), folder) == 0;
}

static bool take_named_conditioning(const json_t *root, const json_t *id, json_t *settings, Error *error) {
    for (size_t i = 0; i < json_array_size(root); i++)
        if (json_equal(json_object_get(json_array_get(root, i), "id"), id))
            return take_conditioning_entry(json_array_get(root, i), settings, error);
    return fail(error, "conditioning_data must be the id of one entry of masks, or those of entries of "
                       "references; correct it");
}

// Masks and references are entries of their own, which this one names, or which name it.
static bool take_conditioning(Description *description, const json_t *root, const json_t *entry,
                              json_t *settings, Error *error) {
    const json_t *named = json_object_get(entry, "conditioning_data");
    bool names_any = description_is_on(entry, "conditioning_data");
    bool ok = !names_any || json_is_array(named) || take_named_conditioning(root, named, settings, error);
    for (size_t i = 0; ok && i < json_array_size(named); i++)
        ok = take_named_conditioning(root, json_array_get(named, i), settings, error);
    for (size_t i = 0; ok && !names_any && i < json_array_size(root); i++) {
        const json_t *other = json_array_get(root, i);
        if (!is_disabled(other) &&
            json_equal(json_object_get(other, "source_dataset_id"), json_object_get(entry, "id")))
            ok = take_conditioning_entry(other, settings, error);
    }
    if (json_array_size(json_object_get(settings, "reference-dir")) > 1)
        description_warn(description, "an image is shown all its references together, as with SimpleTuner's "
                                      "conditioning_multidataset_sampling set to combined");
    return ok;
}

static bool read_entry(Description *description, const json_t *root, json_t *entry, json_t *settings,
                       Error *error) {
    if (!has_text(entry, "dataset_type", "image", "image|eval"))
        return fail_usage(error, "dataset_type %.40s is not supported; disable the entry",
                          text_of(entry, "dataset_type", ""));
    json_object_set_new(settings, "held-out", json_boolean(has_text(entry, "dataset_type", "", "eval")));
    if (!check_local(entry, error))
        return false;
    description_take_keys(description, keys, entry, settings);
    if (!take_sizes(entry, settings, error))
        description_fault(description, error);
    if (!take_crop(description, entry, settings, error) || !check_downsampling(description, entry, error))
        description_fault(description, error);
    if (!take_captions(description, entry, settings, error))
        description_fault(description, error);
    if (!take_conditioning(description, root, entry, settings, error))
        description_fault(description, error);
    if (!description_is_on(settings, "held-out") && !take_batch_size(description, entry, error))
        description_fault(description, error);
    if (description_is_on(settings, "regularization"))
        description_warn(description,
                         "regularisation images keep the base model's output, as in SimpleTuner, "
                         "if dit-train gets SimpleTuner's config or --reg-target base");
    return take_repeats(entry, settings, error);
}

bool description_read_simpletuner(const json_t *root, Description *description, Error *error) {
    enum { MAX_ENTRIES = 4096 };
    description->peer = "SimpleTuner";
    description->balance = "none";
    description->defaults = json_pack("{s:s, s:s, s:b}", "caption-strategy", "filename", "caption-lines",
                                      "each", "upscale", true);
    if (json_array_size(root) > MAX_ENTRIES)
        return fail(error, "it has over the limit of %d entries; join some folders", MAX_ENTRIES);
    double probability = 0;
    for (size_t i = 0; i < json_array_size(root); i++) {
        json_t *entry = json_array_get(root, i);
        if (is_disabled(entry) || has_text(entry, "dataset_type", "",
                                           "text_embeds|image_embeds|conditioning_image_embeds|conditioning"))
            continue;
        const char *id = text_of(entry, "id", NULL);
        json_t *name = id ? json_sprintf("entry \"%s\"", id) : json_sprintf("entry %zu", i + 1),
               *settings = json_object();
        description->entry = json_string_value(name);
        if (!read_entry(description, root, entry, settings, error))
            description_fault(description, error);
        if (!description_is_on(settings, "held-out") &&
            !check_probability(description, entry, &probability, error))
            description_fault(description, error);
        json_array_append_new(description->subsets,
                              json_pack("{s:o, s:o}", "name", name, "settings", settings));
    }
    return true;
}
