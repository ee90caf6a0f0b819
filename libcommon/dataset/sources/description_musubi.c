// musubi-tuner's [general] and [[datasets]], in which a dataset's own value wins.
#include "base/files.h"
#include "base/memory.h"
#include "base/names.h"
#include "dataset/sources/description_kohya.h"

#define SOURCE_KEYS "image_directory|image_jsonl_file|video_directory|video_jsonl_file"

static const DescriptionKey keys[] = {
    {"image_directory", KEY_RENAMED, "sources"},
    {"control_directory", KEY_RENAMED, "reference-dir"},
    {"num_repeats", KEY_RENAMED, "repeats"},
    {"caption_extension|enable_bucket", KEY_SAME, NULL},
    {"image_jsonl_file|resolution|batch_size", KEY_CUSTOM, NULL},
    {"bucket_no_upscale", KEY_SWITCH, NULL},
    {"cache_directory|fp_latent_window_size|fp_1f_clean_indices|fp_1f_target_index|fp_1f_no_post|target_"
     "frames|"
     "frame_extraction|frame_stride|frame_sample|max_frames|source_fps",
     KEY_UNNEEDED, NULL},
    {"video_directory|video_jsonl_file", KEY_REFUSED, "only images are trained on, so remove that dataset"},
    {"multiple_target", KEY_REFUSED, "a sample has one image to learn, so remove it"},
    {"no_resize_control|control_resolution|flux_kontext_no_resize_control|qwen_image_edit_no_resize_control|"
     "qwen_image_edit_control_resolution",
     KEY_REFUSED,
     "a reference of its image's shape takes that image's size, and any other keeps its own up to 1024 x "
     "1024, so remove it"},
    {0}};

static bool names_source(json_t *dataset) {
    const char *key;
    const json_t *value;
    json_object_foreach(dataset, key, value) {
        if (name_position(key, SOURCE_KEYS) >= 0)
            return true;
    }
    return false;
}

bool description_is_musubi(const json_t *root) {
    json_t *datasets = json_object_get(root, "datasets");
    for (size_t i = 0; i < json_array_size(datasets); i++)
        if (names_source(json_array_get(datasets, i)))
            return true;
    return names_source(datasets); // with one bracket too few
}

static bool take_images(Description *description, const json_t *entry, json_t *settings, Error *error) {
    json_t *table = json_object_get(entry, "image_jsonl_file");
    if (json_is_string(json_object_get(entry, "image_directory"))) {
        if (table)
            description_warn(description, "image_jsonl_file has no effect beside image_directory");
        json_object_set_new(settings, "recursive", json_false());
        json_object_set_new(settings, "captioned-only", json_true());
        json_object_set_new(settings, "numbered-references", json_true());
        return true;
    }
    if (description_is_on(entry, "video_directory") || description_is_on(entry, "video_jsonl_file"))
        return true; // which is refused already
    if (!json_is_string(table) || !path_has_extension(json_string_value(table), "jsonl"))
        return fail(error,
                    "it names no images; add an image_directory, or an image_jsonl_file that ends in .jsonl");
    if (json_object_del(settings, "reference-dir") == 0)
        description_warn(description,
                         "control_directory has no effect beside image_jsonl_file; give each row a "
                         "control_path");
    json_object_set_new(settings, "table-is-list", json_true());
    return description_set(settings, "image_jsonl_file", "sources", json_incref(table), error) &&
           description_set(settings, "image_jsonl_file", "metadata-file", json_incref(table), error);
}

static void read_dataset(Description *description, json_t *entry, Error *error) {
    double repeats = 1;
    if (description_number(entry, "num_repeats", &repeats, error) && repeats == 0) {
        description_warn(description, "a dataset with num_repeats = 0 is left out");
        return;
    }
    if (!json_object_get(entry, "resolution")) {
        description_warn(description, "a dataset has no resolution, and takes musubi-tuner's 960 x 544");
        json_object_set_new(entry, "resolution", json_pack("[ii]", 960, 544));
    }
    json_t *settings = json_object();
    description_take_keys(description, keys, entry, settings);
    if (description_is_on(entry, "bucket_no_upscale") && description_is_on(entry, "enable_bucket"))
        json_object_set_new(settings, "upscale", json_false());
    if (!take_images(description, entry, settings, error))
        description_fault(description, error);
    if (!description_take_resolution(entry, settings, error))
        description_fault(description, error);
    if (!description_take_training(description, entry, error))
        description_fault(description, error);
    json_array_append_new(description->subsets,
                          json_pack("{s:s, s:o}", "name", description->entry, "settings", settings));
}

bool description_read_musubi(const json_t *root, Description *description, Error *error) {
    description->peer = "musubi-tuner";
    description->balance = "fill";
    description->defaults =
        json_pack("{s:b, s:b, s:i}", "enable-bucket", false, "upscale", true, "bucket-reso-steps", 16);
    bool ok = description_check_outline(description, root, error);
    const json_t *datasets = json_object_get(root, "datasets");
    Totals totals = {0};
    for (size_t i = 0; ok && i < json_array_size(datasets); i++) {
        json_auto_t *entry = json_pack("{s:i}", "batch_size", 1);
        json_object_update(entry, json_object_get(root, "general"));
        json_object_update(entry, json_array_get(datasets, i));
        AUTO_FREE char *name = string_format("dataset %zu", i + 1);
        description->entry = name;
        ok = description_check_totals(entry, &totals, error);
        if (ok)
            read_dataset(description, entry, error);
        description->entry = NULL;
    }
    return ok;
}
