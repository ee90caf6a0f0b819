// diffusers' DreamBooth scripts: what configs/peers/diffusers.toml lists as interpreted.
#include "peers/translation.h"

// Only its LoRA scripts have these flags, but they need none of them.
static bool seems_full(Translation *t) {
    static const char *const keys[] = {"rank",         "lora_rank",   "lora_alpha",
                                       "lora_dropout", "lora_target", "lora_blocks"};
    for (int i = 0; i < COUNT_OF(keys); i++)
        if (setting_chosen(t, keys[i])[0])
            return false;
    if (t->file->script && !t->script_kind[0] && !setting_chosen(t, "model_type")[0])
        translation_warn(
            t, "model-type",
            "no flag tells a LoRA from a full fine-tune, so this run trains a LoRA; --model-type says which");
    return strstr(t->script_kind, "full");
}

static void take_dataset(Translation *t) {
    const char *name = setting_text(t, "dataset_name");
    if (!setting_move(t, "dataset_name", "sources"))
        return;
    if (family_text(t, "caption_column", "")[0])
        setting_imply(t, true, "caption_column", family_text(t, "caption_column", ""));
    if (setting_chosen(t, "caption_column")[0])
        json_object_del(t->defaults, "caption_strategy");
    if (translation_decides(t, "sources") &&
        !path_exists(options_config_path(t->options, name, PATH_TO_READ)))
        translation_fault(
            t,
            "dataset_name %.200s is no folder here, and nothing is downloaded; fetch its images with `hf "
            "download --repo-type dataset --local-dir DIR NAME`, and give that folder",
            name);
}

// Here the references are a folder, and not a column.
static void take_references(Translation *t) {
    const char *column = setting_take(t, "cond_image_column"), *side = setting_chosen(t, "resolution");
    if (!column)
        return;
    if (translation_decides(t, "reference-dir") && !setting_text(t, "reference_dir"))
        translation_refuse_value(t, "cond_image_column", column,
                                 "put those images in a folder, named as the others, and give it as "
                                 "--reference-dir");
    if (json_object_get(t->typed, "plan"))
        setting_imply(t, true, "reference_resolution",
                      translation_format(t, "%.*s", (int)strcspn(side, ","), side));
}

// There, each instance image brings a class image into its batch.
static void take_prior(Translation *t) {
    if (!setting_take_flag(t, "with_prior_preservation")) {
        setting_drop(t, "class_data_dir", "sources", "without with_prior_preservation");
        setting_ignore(t, "class_prompt");
        setting_ignore(t, "num_class_images");
        return;
    }
    if (!setting_move(t, "class_data_dir", "reg_data_dir"))
        translation_fault(
            t, "with_prior_preservation needs class_data_dir; give a folder of the class's images");
    setting_imply(t, true, "num_class_images", "100");
    setting_imply(t, true, "reg_balance", "both");
    double batch, rate = 1e-4;
    if (!translation_decides(t, "train-batch-size") ||
        !text_to_real(setting_chosen(t, "train_batch_size"), &batch))
        return;
    setting_rewrite(t, "train_batch_size", "%.15g", 2 * batch);
    translation_warn(t, "train-batch-size", "with its class images, a batch of %g is --train-batch-size %g",
                     batch, 2 * batch);
    if (strcmp(setting_chosen(t, "lr_scaling"), "linear") != 0 || options_typed(t->options, "lr-scaling"))
        return;
    setting_take_number(t, "learning_rate", &rate);
    setting_put(t, "learning_rate", "%.15g", rate / 2);
}

static void take_blocks(Translation *t) {
    const char *list = setting_take(t, "lora_blocks");
    if (!list)
        return;
    AUTO_FREE char *layers = string_copy(setting_chosen(t, "lora_target"));
    for (char *comma = layers; (comma = strpbrk(comma, ", "));)
        *comma = '|';
    setting_rewrite(t, "lora_target", "transformer_blocks.%s.@(%s)", block_pattern(t, "lora_blocks", list),
                    layers);
}

// Its scripts read these with Python's bool(), for which the word False is true.
static void take_prodigy_switches(Translation *t) {
    static const char *const keys[] = {"prodigy_decouple", "prodigy_use_bias_correction",
                                       "prodigy_safeguard_warmup"};
    for (int i = 0; t->file->script && i < COUNT_OF(keys); i++)
        if (!setting_is_on(t, keys[i]))
            setting_drop(t, keys[i], keys[i],
                         "in diffusers, which takes any word for true; to turn it off, give it to dit-train");
}

// Its list is "HEIGHT,WIDTH;...", and without one each image keeps its shape and is not enlarged.
static void take_buckets(Translation *t) {
    if (!setting_take_flag(t, "use_aspect_ratio_buckets")) {
        setting_drop(t, "aspect_ratio_buckets", "sources", "without use_aspect_ratio_buckets");
        return;
    }
    setting_put(t, "enable_bucket", "true");
    setting_imply(t, true, "bucket_reso_steps", family_text(t, "bucket_step", "16"));
    const char *list = setting_take(t, "aspect_ratio_buckets");
    if (!list) {
        setting_imply(t, true, "upscale", "false");
        return;
    }
    AUTO_FREE char *copy = string_copy(list), *shapes = NULL;
    for (char *rest = copy; rest;) {
        char *size = strsep(&rest, ";"), *first = strsep(&size, ",");
        double height, width;
        if (!size || !text_to_real(first, &height) || !text_to_real(size, &width) || height < 1 ||
            width < 1) {
            translation_fault(t, "aspect_ratio_buckets takes sizes such as 1024,1024;768,1360, not '%.80s'",
                              list);
            return;
        }
        string_join(&shapes, ",", translation_format(t, "%.6g", width / height));
    }
    setting_put_text(t, "crop_aspect_buckets", shapes);
    translation_warn(t, "crop-aspect-buckets",
                     "aspect_ratio_buckets gives only the buckets' shapes, and resolution gives their area");
}

static void take_encoder_states(Translation *t) {
    const char *key = "text_encoder_out_layers", *sampled = family_text(t, "sampled_states", NULL);
    if (!sampled)
        return;
    const char *given = setting_take(t, key);
    AUTO_FREE char *list = given ? text_replace(given, " ", ",") : NULL;
    const char *trained = family_text(t, "trained_states", sampled);
    if (!list && strcmp(trained, sampled) != 0)
        translation_warn_in_train(
            t,
            "diffusers' script would take the text encoder's states %s; this run takes %s, "
            "which the model is sampled with",
            trained, sampled);
    else if (list && strcmp(list, sampled) != 0)
        translation_refuse_value(t, key, given,
                                 translation_format(t, "the model takes %s; set it to those", sampled));
}

static void take_scheduler_shift(Translation *t) {
    if (!family_fact(t, "shifts_as_scheduler") || !translation_decides(t, "training-shift"))
        return;
    ModelSource *source = open_named_model(t);
    const JsonFile *scheduler;
    Error absent;
    if (source && model_source_config(source, "scheduler", &scheduler, &absent))
        json_object_set(t->defaults, "training_shift", json_object_get(scheduler->root, "shift"));
    else if (!setting_text(t, "training_shift"))
        translation_warn(t, "training-shift",
                         "diffusers shifts the noise levels as the model's scheduler does, and that was not "
                         "found; give its shift as --training-shift");
    model_source_close(source);
}

// Krea 2's script may sample with another model than it trains, and counts its guidance from 0.
static void take_validation_model(Translation *t) {
    const char *model = setting_take(t, "validation_model_path");
    if (!model) {
        setting_drop(t, "validation_guidance_scale", "validation-guidance", "without validation_model_path");
        return;
    }
    add_defaults(t, "validation-model");
    double scale = -1;
    setting_take_number(t, "validation_guidance_scale", &scale);
    if (scale >= 0)
        setting_put(t, "validation_guidance", "%.15g", scale + 1);
    if (options_find(t->options, "validation-pairs")) // dit-validate
        setting_rewrite(t, "model", "%s", model);
}

void diffusers_interpret(Translation *t) {
    take_defaults(t, seems_full(t));
    take_8bit_adam(t);
    take_prodigy_switches(t);
    take_dataset(t);
    take_references(t);
    take_buckets(t);
    take_prior(t);
    take_encoder_states(t);
    take_scheduler_shift(t);
    if (!setting_text(t, "validation_prompt"))
        setting_move(t, "final_validation_prompt", "validation_prompt");
    take_blocks(t);
    take_validation_model(t);
    take_weighting_scheme(t, family_text(t, "weighting_scheme", "none"));
}
