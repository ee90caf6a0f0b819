#include "dataset/sources/description_ai_toolkit.h"

#include "base/document.h"
#include "base/json.h"
#include "base/memory.h"
#include "dataset/sources/description_keys.h"
#include "dataset/subset.h"
#include "peers/ai_toolkit_document.h"

#include <math.h>
#include <string.h>

enum { MAX_DATASETS = 10000 };

static const DescriptionKey keys[] = {
    {"folder_path|dataset_path", KEY_RENAMED, "sources"},
    {"default_caption", KEY_RENAMED, "instance-prompt"},
    {"is_reg", KEY_RENAMED, "regularization"},
    {"loss_multiplier", KEY_RENAMED, "loss-weight"},
    {"mask_path", KEY_RENAMED, "mask-dir"},
    {"shuffle_tokens", KEY_RENAMED, "shuffle-caption"},
    {"flip_x", KEY_RENAMED, "random-flip"},
    {"resolution|trigger_word|alpha_mask", KEY_SAME, NULL},
    {"caption_ext|caption_type|caption_dropout_rate|token_dropout_rate|keep_tokens|num_repeats|batch_size|"
     "control_path|control_path_1|control_path_2|control_path_3|mask_min_value|network_weight|scale|num_"
     "frames",
     KEY_CUSTOM, NULL},
    {"buckets|square_crop|random_crop|prior_reg|cache_text_embeddings", KEY_SWITCH, NULL},
    // From bucket_tolerance on, ai-toolkit overrides them, or they serve a feature that is refused.
    {"cache_latents|cache_latents_to_disk|cache_tensors_to_disk|cache_clip_vision_to_disk|"
     "load_image_when_caching_latents|cache_latents_num_workers|num_workers|prefetch_factor|fast_image_size|"
     "debug|"
     "bucket_tolerance|type|diff_output_preservation|diff_output_preservation_class|random_triggers_max|"
     "num_controls_from_same_folder|full_size_control_images|shuffle_augmentations|replay_transforms|"
     "guidance_type|"
     "clip_image_augmentations|clip_image_shuffle_augmentations|extra_values|shrink_video_to_frames|fps|"
     "trim_auto_frame_count_tail|do_i2v|do_audio|audio_preserve_pitch|audio_normalize",
     KEY_UNNEEDED, NULL},
    {"control_transparent_color", KEY_UNUSED,
     "a reference's transparent parts are treated as an image's are"},
    {"flip_y|augments|augmentations|random_scale|standardize_images", KEY_REFUSED,
     "images are encoded once, so remove it, or add the changed copies to the folder"},
    {"random_triggers|replacements|use_short_captions", KEY_REFUSED,
     "captions are encoded ahead, so remove it, and edit the caption files"},
    {"invert_mask", KEY_REFUSED, "invert the mask files"},
    {"controls|control_from_same_folder|inpaint_path|unconditional_path|clip_image_path|clip_image_from_same_"
     "folder|poi",
     KEY_REFUSED, "remove it; a model that edits takes its references from control_path"},
    {"auto_frame_count", KEY_REFUSED, "only still images are trained on"},
    {0}};

static bool require_one(const json_t *entry, const char *key, const char *remedy, Error *error) {
    double value = 1;
    return description_number(entry, key, &value, error) && (value == 1 || fail_refused(error, key, remedy));
}

static bool take_images(const json_t *entry, json_t *settings, Error *error) {
    double repeats = 1;
    if (!json_is_string(json_object_get(settings, "sources")))
        return fail(error, "it has no folder_path; add one");
    if (description_is_on(entry, "prior_reg") && !description_is_on(entry, "is_reg"))
        return fail_refused(error, "prior_reg without is_reg", "set is_reg too");
    if (description_is_on(entry, "square_crop") ||
        (json_object_get(entry, "buckets") && !description_is_on(entry, "buckets"))) {
        json_object_set_new(settings, "enable-bucket", json_false());
        json_object_set_new(settings, "upscale", json_true());
    }
    if (description_is_on(entry, "random_crop"))
        json_object_set_new(settings, "crop-style", json_string("random"));
    // ai-toolkit lists a mirror image as one more sample.
    return description_number(entry, "num_repeats", &repeats, error) &&
           description_set(settings, "num_repeats", "repeats",
                           json_sprintf("%.15g", fmax(repeats, 1) * (1 + description_is_on(entry, "flip_x"))),
                           error);
}

static bool take_masks(Description *description, const json_t *entry, json_t *settings, Error *error) {
    if (!description_is_on(entry, "mask_path") && !description_is_on(entry, "alpha_mask")) {
        description_mark_unneeded(description, entry, "mask_min_value");
        return true;
    }
    description_warn(description,
                     "ai-toolkit scales a mask to a mean of 1; here a small mask gives a small loss");
    json_t *least = json_object_get(entry, "mask_min_value");
    return !least || description_set(settings, "mask_min_value", "mask-min-value", json_incref(least), error);
}

// The numbered keys are the web UI's, and replace the other.
static bool take_references(const json_t *entry, json_t *settings, Error *error) {
    static const char *const numbered[] = {"control_path_1", "control_path_2", "control_path_3"};
    json_auto_t *folders = json_array();
    for (int i = 0; i < COUNT_OF(numbered); i++)
        json_array_append(folders, json_object_get(entry, numbered[i]));
    json_t *given = json_array_size(folders) ? folders : json_object_get(entry, "control_path");
    return !given || description_set(settings, "control_path", "reference-dir", json_incref(given), error);
}

static bool take_captions(Description *description, const json_t *process, const json_t *entry,
                          json_t *settings, Error *error) {
    const json_t *train = json_object_get(process, "train");
    const char *extension =
        json_get_string(entry, json_object_get(entry, "caption_type") ? "caption_type" : "caption_ext");
    if (extension)
        json_object_set_new(settings, "caption-extension",
                            json_sprintf("%s%s", extension[0] == '.' ? "" : ".", extension));
    if (description_is_on(entry, "default_caption"))
        json_object_set_new(settings, "prompt-fills-empty", json_true());
    if (!json_object_get(settings, "trigger-word") && description_is_on(process, "trigger_word") &&
        !description_set(settings, "trigger_word", "trigger-word",
                         json_incref(json_object_get(process, "trigger_word")), error))
        return false;
    // A regularisation caption gets the trigger word only where it asks for it.
    json_t *trigger = json_object_get(settings, "trigger-word");
    if (description_is_on(entry, "is_reg") && trigger) {
        json_object_set(settings, "placeholder", trigger);
        json_object_del(settings, "trigger-word");
    } else {
        json_object_set_new(settings, "placeholder", json_string(""));
    }
    bool is_cached = description_is_on(train, "cache_text_embeddings") ||
                     description_is_on(entry, "cache_text_embeddings");
    if (description_is_on(train, "unload_text_encoder") && !is_cached) {
        description_warn(description, "with unload_text_encoder, captions are not read, as in ai-toolkit: "
                                      "only the trigger word is trained");
        json_object_set_new(settings, "caption-strategy", json_string("instanceprompt"));
        json_object_set_new(settings, "instance-prompt", json_string(""));
    }
    // ai-toolkit drops no tags from a cached caption, and keeps none from a shuffle.
    if (is_cached || !description_is_on(entry, "token_dropout_rate")) {
        description_mark_unneeded(description, entry, "token_dropout_rate");
        description_mark_unneeded(description, entry, "keep_tokens");
        return true;
    }
    json_t *kept = json_object_get(entry, "keep_tokens");
    return description_set(settings, "token_dropout_rate", "caption-tag-dropout",
                           json_incref(json_object_get(entry, "token_dropout_rate")), error) &&
           (!kept || description_set(settings, "keep_tokens", "keep-tokens", json_incref(kept), error));
}

static bool check_batch_size(const json_t *process, const json_t *entry, Error *error) {
    double usual = 1;
    (void)description_number(json_object_get(process, "train"), "batch_size", &usual, error);
    double batch = usual;
    return description_number(entry, "batch_size", &batch, error) &&
           (batch == usual || fail_refused(error, "a dataset's own batch_size",
                                           "a run has one, so give it as train.batch_size"));
}

static bool take_dropout(Description *description, const json_t *process, const json_t *entry,
                         json_t *settings, Error *error) {
    double rate = 0;
    if (!description_number(entry, "caption_dropout_rate", &rate, error))
        return false;
    if (rate == 0)
        return true;
    if (description_is_on(process, "trigger_word") || description_is_on(entry, "trigger_word"))
        description_warn(description,
                         "a dropped caption is empty here, where ai-toolkit leaves the trigger word");
    return description_set(settings, "caption_dropout_rate", "caption-dropout", json_real(rate), error);
}

static json_t *settings_at(const Description *description, size_t index) {
    return json_object_get(json_array_get(description->subsets, index), "settings");
}

// A rate that every dataset has becomes the run's. Rates that differ go into the samples' captions.
static bool share_dropout(Description *description, Error *error) {
    size_t count = json_array_size(description->subsets);
    double first = json_get_number(settings_at(description, 0), "caption-dropout");
    bool is_shared = true, fits = true;
    for (size_t i = 0; i < count; i++) {
        double rate = json_get_number(settings_at(description, i), "caption-dropout");
        is_shared &= rate == first;
        fits &= caption_dropout_denominator(rate) > 0;
    }
    if (!is_shared)
        return fits || fail_usage(error, "caption_dropout_rate differs between datasets, so each must be a "
                                         "multiple of 0.01 below 1; round them, or give all the same");
    for (size_t i = 0; i < count; i++)
        json_object_del(settings_at(description, i), "caption-dropout");
    if (first > 0)
        json_object_set_new(description->training, "caption-dropout-probability", json_real(first));
    return true;
}

static void check(Description *description, bool ok, const Error *error) {
    if (!ok)
        description_fault(description, error);
}

static void read_dataset(Description *description, const json_t *process, json_t *entry, Error *error) {
    // The web UI writes null or "" for a field that was left blank.
    const char *key;
    json_t *value, *settings = json_object();
    void *next;
    json_object_foreach_safe(entry, next, key, value) {
        if (json_is_null(value) || (json_is_string(value) && !json_string_length(value)))
            json_object_del(entry, key);
    }
    if (json_object_get(entry, "dataset_path"))
        json_object_del(entry, "folder_path");
    description_take_keys(description, keys, entry, settings);
    check(description, take_images(entry, settings, error), error);
    check(description, take_masks(description, entry, settings, error), error);
    check(description, take_references(entry, settings, error), error);
    check(description, take_captions(description, process, entry, settings, error), error);
    check(description, check_batch_size(process, entry, error), error);
    check(description, take_dropout(description, process, entry, settings, error), error);
    check(description,
          require_one(
              entry, "network_weight",
              "an adapter trains at one strength, so set it to 1; loss_multiplier weights a dataset's loss",
              error),
          error);
    check(description, require_one(entry, "scale", "resize the files", error), error);
    check(description, require_one(entry, "num_frames", "only still images are trained on", error), error);
    if (!json_object_get(settings, "resolution"))
        json_object_set_new(settings, "resolution", json_integer(512));
    json_array_append_new(description->subsets,
                          json_pack("{s:s, s:o}", "name", description->entry, "settings", settings));
}

bool description_read_ai_toolkit(const json_t *root, Description *description, Error *error) {
    description->peer = "ai-toolkit";
    description->balance = "both"; // every other step is one of regularisation
    description->defaults = json_pack("{s:s, s:s, s:i}", "caption-extension", ".txt", "instance-prompt", "",
                                      "minimum-image-size", 0);
    json_auto_t *process = ai_toolkit_named(ai_toolkit_process(root), ai_toolkit_name(root));
    const json_t *datasets = json_object_get(process, "datasets");
    if (!json_array_size(datasets) || json_array_size(datasets) > MAX_DATASETS)
        return fail(error, "its process needs a list of 1 to %d datasets, each with a folder_path",
                    MAX_DATASETS);
    for (size_t i = 0; i < json_array_size(datasets); i++) {
        json_auto_t *entry = json_copy(json_array_get(datasets, i));
        AUTO_FREE char *name = string_format("dataset %zu", i + 1);
        description->entry = name;
        read_dataset(description, process, entry, error);
        description->entry = NULL;
    }
    return share_dropout(description, error);
}
