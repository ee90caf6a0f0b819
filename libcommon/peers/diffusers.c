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
    if (setting_take_flag(t, "center_crop"))
        setting_put(t, "crop_style", "center");
    const char *name = setting_text(t, "dataset_name");
    if (!setting_move(t, "dataset_name", "sources"))
        return;
    if (setting_text(t, "caption_column"))
        json_object_del(t->defaults, "caption_strategy");
    if (translation_decides(t, "sources") &&
        !path_exists(options_config_path(t->options, name, PATH_TO_READ)))
        translation_fault(
            t,
            "dataset_name %.200s is no folder here, and nothing is downloaded; fetch its images with `hf "
            "download --repo-type dataset --local-dir DIR NAME`, and give that folder",
            name);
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
    if (!setting_is_on(t, "scale_lr"))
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

void diffusers_interpret(Translation *t) {
    take_defaults(t, seems_full(t));
    take_8bit_adam(t);
    take_prodigy_switches(t);
    if (setting_take_flag(t, "upcast_before_saving"))
        setting_put(t, "save_precision", "fp32");
    take_dataset(t);
    take_prior(t);
    take_blocks(t);
    if (setting_take_flag(t, "scale_lr"))
        setting_put(t, "lr_scaling", "linear");
    take_weighting_scheme(t, family_text(t, "weighting_scheme", "none"));
}
