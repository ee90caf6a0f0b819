// kohya's [general], [[datasets]] and [[datasets.subsets]], in which the innermost value wins.
#include "dataset/sources/description_kohya.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/words.h"

#include <math.h>
#include <string.h>

static const DescriptionKey keys[] = {
    {"image_dir", KEY_RENAMED, "sources"},
    {"class_tokens", KEY_RENAMED, "instance-prompt"},
    {"is_reg", KEY_RENAMED, "regularization"},
    {"conditioning_data_dir", KEY_RENAMED, "mask-dir"},
    {"alpha_mask|metadata_file|caption_extension|caption_prefix|caption_suffix|caption_separator|"
     "shuffle_caption|keep_tokens|keep_tokens_separator|enable_wildcard",
     KEY_SAME, NULL},
    {"caption_tag_dropout_rate", KEY_RENAMED, "caption-tag-dropout"},
    {"flip_aug", KEY_RENAMED, "random-flip"},
    {"enable_bucket|bucket_reso_steps|min_bucket_reso|max_bucket_reso", KEY_SAME, NULL},
    {"resolution|num_repeats|validation_split|batch_size|caption_dropout_rate|"
     "network_multiplier|resize_interpolation",
     KEY_CUSTOM, NULL},
    {"random_crop|bucket_no_upscale", KEY_SWITCH, NULL},
    {"cache_info|token_warmup_min|custom_attributes", KEY_UNNEEDED, NULL},
    {"validation_seed", KEY_UNUSED, "the held-out images take no seed"},
    {"color_aug|face_crop_aug_range", KEY_REFUSED,
     "latents are cached, so remove it, or augment the files beforehand"},
    {"token_warmup_step|secondary_separator", KEY_REFUSED,
     "captions are encoded ahead, so remove it, or list alternatives a line each, with enable_wildcard"},
    {"caption_dropout_every_n_epochs", KEY_REFUSED, "use caption_dropout_rate"},
    {0}};

// 0 if it is no number.
static double side_of(const json_t *value) {
    double side = json_number_value(value);
    return !json_is_string(value) || text_to_real(json_string_value(value), &side) ? side : 0;
}

bool description_take_resolution(const json_t *entry, json_t *settings, Error *error) {
    json_t *value = json_object_get(entry, "resolution");
    if (!value)
        return true;
    const char *text = json_string_value(value);
    double width = side_of(json_is_array(value) ? json_array_get(value, 0) : value);
    double height = json_array_size(value) > 1 ? side_of(json_array_get(value, 1)) : width;
    char *end = "";
    if (text && strchr(text, ',')) {
        width = strtod(text, &end);
        height = *end == ',' ? strtod(end + 1, &end) : 0;
    }
    if (*end || json_array_size(value) > 2 || !(width >= 16 && height >= 16 && width + height < 1e6))
        return fail(error, "resolution must be a size in pixels, or [width, height]; correct it");
    json_object_set_new(settings, "base-size",
                        width == height ? json_null() : json_sprintf("%gx%g", width, height));
    return width != height ||
           description_set(settings, "resolution", "resolution", json_integer(llround(width)), error);
}

static bool take_custom_keys(Description *description, const json_t *entry, json_t *settings, Error *error) {
    double multiplier = 1, split = -1;
    if (!description_number(entry, "network_multiplier", &multiplier, error) ||
        !description_number(entry, "validation_split", &split, error))
        return false;
    if (multiplier != 1)
        return fail_refused(error, "network_multiplier", "train the datasets as separate adapters");
    const char *filter = json_get_string(entry, "resize_interpolation");
    if (filter && filter[0] && strcasecmp(filter, "lanczos") != 0)
        return fail_refused(error, "resize_interpolation", "images are resized with Lanczos, so remove it");
    if (split >= 0)
        json_object_set_new(settings, split >= 1 ? "held-out" : "validation-split",
                            split >= 1 ? json_true() : json_real(split));
    if (json_object_get(entry, "random_crop"))
        json_object_set_new(settings, "crop-style",
                            json_string(description_is_on(entry, "random_crop") ? "random" : "center"));
    if (json_object_get(entry, "bucket_no_upscale"))
        json_object_set_new(settings, "upscale",
                            json_boolean(!description_is_on(entry, "bucket_no_upscale")));
    if (description_is_on(entry, "bucket_no_upscale")) {
        description_mark_unneeded(description, entry, "min_bucket_reso");
        description_mark_unneeded(description, entry, "max_bucket_reso");
        json_object_set_new(settings, "min-bucket-reso", json_null());
        json_object_set_new(settings, "max-bucket-reso", json_null());
    }
    bool has_table = json_object_get(entry, "metadata_file");
    json_object_set_new(settings, "listed-only", json_boolean(has_table));
    json_object_set_new(settings, "recursive", json_boolean(has_table));
    json_t *repeats = json_object_get(entry, "num_repeats");
    return description_take_resolution(entry, settings, error) &&
           (!repeats || description_set(settings, "num_repeats", "repeats", json_incref(repeats), error));
}

bool description_take_training(Description *description, const json_t *entry, Error *error) {
    double batch = 0, dropout = -1;
    if (!description_number(entry, "batch_size", &batch, error) ||
        !description_number(entry, "caption_dropout_rate", &dropout, error))
        return false;
    if (batch > 1024 || batch != floor(batch) || dropout > 1)
        return fail(
            error,
            "batch_size must be a whole number up to 1024, and caption_dropout_rate at most 1; correct it");
    double earlier = json_get_number(description->training, "train-batch-size");
    if (batch >= 1 && earlier >= 1 && batch != earlier)
        description_warn(description, "the datasets' batch_size differs, and all will take the smallest");
    if (batch >= 1 && (earlier == 0 || batch < earlier))
        json_object_set_new(description->training, "train-batch-size", json_integer((json_int_t)batch));

    earlier = json_get_number(description->training, "caption-dropout-probability");
    if (json_array_size(description->subsets) > 0 && fmax(dropout, 0) != earlier)
        return fail_usage(error, "caption_dropout_rate differs between subsets, and a run has one rate; set "
                                 "it once, in [general]");
    if (dropout >= 0)
        json_object_set_new(description->training, "caption-dropout-probability", json_real(dropout));
    return true;
}

static void read_subset(Description *description, json_t *entry, Error *error) {
    double repeats = 1;
    if (description_number(entry, "num_repeats", &repeats, error) && repeats == 0) {
        description_warn(description, "a subset with num_repeats = 0 is left out");
        return;
    }
    json_t *settings = json_object();
    description_take_keys(description, keys, entry, settings);
    if (!json_is_string(json_object_get(entry, "image_dir"))) {
        error_set(error, STATUS_FAILED, "it has no image_dir; add one");
        description_fault(description, error);
    }
    if (!take_custom_keys(description, entry, settings, error))
        description_fault(description, error);
    if (!description_take_training(description, entry, error))
        description_fault(description, error);
    json_array_append_new(description->subsets,
                          json_pack("{s:s, s:o}", "name", description->entry, "settings", settings));
}

enum { MAX_SUBSETS = 10000 };

bool description_check_totals(const json_t *entry, Totals *totals, Error *error) {
    totals->bytes += (int64_t)json_dumpb(entry, NULL, 0, JSON_COMPACT);
    if (++totals->subsets > MAX_SUBSETS)
        return fail(error, "it has over the limit of %d subsets; join some folders", MAX_SUBSETS);
    return totals->bytes <= 16 * MIB || fail(error, "with what its subsets inherit written out, it is over "
                                                    "the limit of 16 MiB; shorten [general]");
}

static bool read_dataset(Description *description, json_t *general, json_t *dataset, size_t number,
                         Totals *totals, Error *error) {
    const json_t *subsets = json_object_get(dataset, "subsets");
    bool ok = json_array_size(subsets) > 0 ||
              fail(error, "dataset %zu has no subsets; add [[datasets.subsets]], with two brackets", number);
    for (size_t i = 0; ok && i < json_array_size(subsets); i++) {
        json_auto_t *entry = json_object();
        json_object_update(entry, general);
        json_object_update(entry, dataset);
        json_object_del(entry, "subsets");
        json_object_update(entry, json_array_get(subsets, i));
        AUTO_FREE char *name = string_format("dataset %zu, subset %zu", number, i + 1);
        description->entry = name;
        ok = description_check_totals(entry, totals, error);
        if (ok)
            read_subset(description, entry, error);
        description->entry = NULL;
    }
    return ok;
}

bool description_check_outline(Description *description, const json_t *root, Error *error) {
    static const DescriptionKey outline[] = {{"general|datasets", KEY_CUSTOM, NULL}, {0}};
    const json_t *general = json_object_get(root, "general");
    description_take_keys(description, outline, (json_t *)root, NULL);
    return (json_is_array(json_object_get(root, "datasets")) && (!general || json_is_object(general))) ||
           fail(error, "its outline is wrong; write [general] with one bracket, and [[datasets]] with two");
}

bool description_read_kohya(const json_t *root, Description *description, Error *error) {
    description->peer = "kohya";
    description->balance = "trim";
    description->defaults = json_pack("{s:b, s:b, s:i, s:i, s:s, s:s}", "enable-bucket", false, "upscale",
                                      true, "min-bucket-reso", 256, "max-bucket-reso", 1024,
                                      "caption-extension", ".caption", "caption-lines", "first");
    const json_t *datasets = json_object_get(root, "datasets");
    json_t *general = json_object_get(root, "general");
    if (!description_check_outline(description, root, error))
        return false;
    Totals totals = {0};
    for (size_t i = 0; i < json_array_size(datasets); i++)
        if (!read_dataset(description, general, json_array_get(datasets, i), i + 1, &totals, error))
            return false;
    return true;
}
