// XLabs' x-flux: what configs/peers/x-flux.toml lists as interpreted.
#include "peers/translation.h"

// img_size is an image's longer side.
static void take_images(Translation *t) {
    bool is_default = !setting_move(t, "img_size", "resolution");
    if (is_default)
        setting_imply(t, true, "resolution", "512");
    if (!options_typed(t->options, "resolution"))
        setting_imply(t, is_default, "max_bucket_reso", setting_chosen(t, "resolution"));
    if (setting_take_flag(t, "random_ratio"))
        translation_warn(t, "sources",
                         "random_ratio: x-flux crops each image to a random shape at each step; here each "
                         "goes to the aspect bucket nearest its own shape");
}

// A list that is null means every block, unlike one that is absent.
static void take_blocks(Translation *t) {
    bool is_default = !json_object_get(t->settings, "single_blocks");
    const char *listed = setting_take(t, "single_blocks"), *doubles = setting_take(t, "double_blocks");
    const char *target = translation_format(
        t, "@(transformer_blocks.%s.attn.*|single_transformer_blocks.%s.@(attn.*|proj_out))",
        block_pattern(t, "double_blocks", doubles),
        block_pattern(t, "single_blocks", is_default ? "1-4" : listed));
    if ((listed || doubles) && setting_text(t, "lora_target"))
        translation_warn(
            t, "lora-target",
            "single_blocks and double_blocks have no effect beside lora_target, which decides the same");
    setting_imply(t, is_default || setting_text(t, "lora_target"), "lora_target", target);
}

static void take_samples(Translation *t) {
    if (setting_take_flag(t, "disable_sampling"))
        return;
    setting_move(t, "sample_prompts", "validation_prompt");
    const char *width = setting_take(t, "sample_width"), *height = setting_take(t, "sample_height");
    if (width || height)
        setting_put(t, "validation_resolution", "%sx%s", width ? width : "1024", height ? height : "1024");
}

void xflux_interpret(Translation *t) {
    take_defaults(t, !setting_is_on(t, "rank") && !setting_is_on(t, "lora_rank"));
    take_images(t);
    take_samples(t);
    if (t->is_full)
        translation_warn(t, "model-type",
                         "without a rank this is a fine-tune of every weight; x-flux's scripts would train "
                         "only the text stream's attention, or a ControlNet");
    else
        take_blocks(t);
}
