#include "validate/warnings.h"

#include "base/log.h"
#include "base/memory.h"
#include "dataset/prompts.h"
#include "models/variant.h"
#include "validate/prompts.h"

typedef struct {
    const PictureRecipe *recipe;
    const Options *parsed;
    bool has_work;
} Warnings;

// `names` is "a|b|c".
static void name_unused(const Warnings *r, const char *names, const char *why) {
    AUTO_FREE char *copy = string_copy(names);
    for (char *rest = copy, *name; (name = strsep(&rest, "|"));)
        if (r->has_work || options_typed(r->parsed, name))
            options_unused(r->parsed, name, why);
}

static bool all_prompts_have(const PictureRecipe *recipe, const char *key) {
    for (size_t i = 0; i < json_array_size(recipe->prompts); i++)
        if (!json_object_get(json_array_get(recipe->prompts, i), key))
            return false;
    return true;
}

static void name_overruled(const Warnings *r) {
    static const char why[] = "where every prompt has its own";
    bool has_guidance = r->recipe->config->has_guidance;
    if (all_prompts_have(r->recipe, PROMPT_WIDTH) && all_prompts_have(r->recipe, PROMPT_HEIGHT))
        name_unused(r, "validation-resolution", why);
    if (all_prompts_have(r->recipe, PROMPT_SEED))
        name_unused(r, "validation-seed", why);
    if (all_prompts_have(r->recipe, PROMPT_STEPS))
        name_unused(r, "validation-num-inference-steps", why);
    if (all_prompts_have(r->recipe, PROMPT_NEGATIVE))
        name_unused(r, "validation-negative-prompt", why);
    if (all_prompts_have(r->recipe, PROMPT_CFG_SCALE))
        name_unused(r, "validation-guidance-real", why);
    if (all_prompts_have(r->recipe, has_guidance ? PROMPT_GUIDANCE : PROMPT_CFG_SCALE))
        name_unused(r, "validation-guidance", why);
    if (!has_guidance && options_given(r->parsed, "validation-guidance-real"))
        name_unused(r, "validation-guidance", "beside --validation-guidance-real, without a guidance input");
}

static void name_unused_guidance(const Warnings *r) {
    const PictureRecipe *recipe = r->recipe;
    bool takes_negative = false, drops_negative = false, drops_guidance = false;
    for (size_t i = 0; i < json_array_size(recipe->prompts); i++) {
        const json_t *prompt = json_array_get(recipe->prompts, i);
        SamplerSettings sampler = recipe_sampler(recipe, prompt);
        bool is_guided = sampler_prompt_count(&sampler) > 1;
        takes_negative |= is_guided && !json_object_get(prompt, PROMPT_NEGATIVE);
        drops_negative |= !is_guided && json_string_length(json_object_get(prompt, PROMPT_NEGATIVE));
        drops_guidance |= !recipe->config->has_guidance && json_object_get(prompt, PROMPT_GUIDANCE);
    }
    if (!takes_negative)
        name_unused(r, "validation-negative-prompt",
                    recipe->config->has_guidance
                        ? "without classifier-free guidance; give --validation-guidance-real above 1"
                        : "without classifier-free guidance; give --validation-guidance above 1");
    if (r->has_work && drops_negative)
        log_warning("a prompt's --n has no effect without classifier-free guidance; give it --l above 1");
    if (r->has_work && drops_guidance)
        log_warning("a prompt's --g has no effect on a model without a guidance input; --l is its guidance");
}

static void name_unused_for_pictures(const Warnings *r, const TargetList *targets) {
    const ValidateOptions *o = r->recipe->options;
    if (!recipe_draws(r->recipe)) {
        if (r->has_work)
            name_unused(
                r,
                "validation-prompt|validation-prompts|validation-resolution|validation-seed|resolution|"
                "num-validation-images|validation-num-inference-steps|validation-guidance|"
                "validation-guidance-real|validation-negative-prompt|lora-scale",
                o->dump_loss ? "with --dump-loss, which renders nothing" : "without validation prompts");
        return;
    }
    name_overruled(r);
    name_unused_guidance(r);
    if (o->dump)
        name_unused(r, "num-validation-images", "with --dump, which renders one picture");
    if (o->size && options_typed(r->parsed, "resolution"))
        name_unused(r, "resolution", "beside --validation-resolution");
    bool has_adapter = false, has_model = false;
    for (const Target *s = targets->items; s < targets->items + targets->count; s++) {
        has_adapter |= s->adapter != NULL;
        has_model |= s->model != NULL;
    }
    if (has_model && !has_adapter)
        name_unused(r, "lora-scale", "on a full fine-tune");
}

static void warn_of_other_scheduler(const Setup *setup) {
    const JsonFile *file = setup->scheduler;
    const char *name = file ? json_get_string(file->root, "_class_name") : NULL;
    if (name && strcmp(name, "FlowMatchEulerDiscreteScheduler") != 0)
        log_warning("%s describes a %.80s, and pictures are sampled with Euler's method", file->path, name);
}

void warnings_print(const Setup *setup, const Options *parsed, const TargetList *targets,
                    const TaskList *tasks) {
    const ValidateOptions *o = setup->recipe.options;
    Warnings r = {&setup->recipe, parsed, .has_work = tasks->count > 0};
    if (r.has_work) {
        options_print_remarks(parsed);
        options_name_unused(parsed);
        prompts_print_warnings(o->prompt_warnings);
        warn_of_other_scheduler(setup);
        variant_note_assumed(&setup->config);
    }
    if (r.has_work || model_options_name_text_part(&o->model))
        warn_of_other_encoders(o, setup->cache);
    name_unused_for_pictures(&r, targets);

    bool measures = false, uses_output_dir = false;
    for (const OutputFolder *output = tasks->outputs; output < tasks->outputs + tasks->output_count;
         output++) {
        measures |= output->held_out.count > 0;
        if (output->lacks_loss && output->held_out.why_not && (r.has_work || !recipe_prompt_count(r.recipe)))
            log_warning("no validation loss is measured for %s: %s", output->index->output_dir,
                        output->held_out.why_not);
    }
    if (r.has_work && (!measures || (o->dump && !o->dump_loss)))
        name_unused(&r, "max-validation-images", "where no loss is measured");
    for (int64_t i = 0; i < targets->count; i++)
        uses_output_dir |= target_is_at(&targets->items[i], o->output_dir);
    if (!uses_output_dir && options_typed(parsed, "output-dir"))
        name_unused(&r, "output-dir", "on a run's own saves, whose results stay in the run's folder");
}
