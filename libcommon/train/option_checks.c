// What follows from dit-train's flags together, and which of them contradict each other.
#include "adapters/targets.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "kernels/device.h"
#include "train/options.h"

#include <math.h>
#include <string.h>

static const double MOST_LEARNING_RATE = 0.01; // without --force

const PatternSyntax rank_pattern_syntax = {"--rank-pattern", "to_q,to_k=8,ff.*=32", 0, ADAPTER_MAX_RANK,
                                           true};
const PatternSyntax factor_pattern_syntax = {"--lokr-factor-pattern", "attn.*=16,ff.*=8", -1, 65536, true};
const PatternSyntax rate_pattern_syntax = {"--lr-pattern", "to_q,to_k=2e-4,ff.*=5e-5", 0, 1, false};

LayerPattern recipe_pattern(const PatternSyntax *syntax, const char *text) {
    LayerPattern pattern;
    (void)layer_pattern_parse(syntax, text, &pattern, &(Error){0});
    return pattern;
}

void recipe_default_learning_rate(Recipe *recipe, const Options *parsed) {
    if (!options_given(parsed, "learning-rate"))
        recipe->learning_rate = recipe->optimizer == OPTIMIZER_PRODIGY ? 1
                                : recipe->model_type == MODEL_FULL     ? 1e-5
                                                                       : 1e-4;
}

double recipe_scaled_learning_rate(const Recipe *recipe) {
    double samples = (double)recipe_step_samples(recipe);
    double factor = recipe->scaling == LR_SCALING_SQRT ? sqrt(samples) : samples;
    return recipe->learning_rate * (recipe->scaling == LR_SCALING_NONE ? 1 : factor);
}

static bool check_learning_rate(const TrainOptions *o, Error *error) {
    if (o->force)
        return true;
    const Recipe *recipe = &o->recipe;
    double rate = recipe_scaled_learning_rate(recipe);
    bool reaches_end = recipe->schedule >= SCHEDULE_COSINE_WITH_MIN_LR;
    AUTO_FREE char *named = NULL;
    if (reaches_end && recipe->final_learning_rate > rate) {
        rate = recipe->final_learning_rate;
        named = string_format("--lr-end %g", rate);
    } else if (rate != recipe->learning_rate) {
        named =
            string_format("--learning-rate %g, which --lr-scaling makes %g,", recipe->learning_rate, rate);
    } else {
        named = string_format("--learning-rate %g", rate);
    }
    if (recipe->optimizer == OPTIMIZER_PRODIGY)
        return rate >= 0.1 ||
               fail_usage(error,
                          "%s would stall Prodigy, which finds its own step size and multiplies "
                          "it by this; use 1, or add --force",
                          named);
    return rate <= MOST_LEARNING_RATE ||
           fail_usage(error, "%s would wreck an %s run; use about %s, or add --force", named,
                      recipe->optimizer == OPTIMIZER_ADAFACTOR ? "Adafactor" : "AdamW",
                      recipe->model_type == MODEL_FULL ? "1e-5" : "1e-4");
}

bool train_options_check_format(const TrainOptions *o, Error *error) {
    bool saves = !o->runtime.plan && !o->benchmark && !o->dump_step;
    if (saves && o->recipe.model_type != MODEL_FULL && o->recipe.use_dora && !strcmp(o->save_format, "kohya"))
        return fail_usage(error, "--save-format kohya cannot hold a DoRA that loads as it was trained; use "
                                 "diffusers, or single-file for ComfyUI");
    return true;
}

static bool check_pattern(const PatternSyntax *syntax, const char *text, Error *error) {
    LayerPattern pattern;
    bool ok = layer_pattern_parse(syntax, text, &pattern, error);
    for (int i = 0; ok && syntax == &factor_pattern_syntax && i < pattern.count; i++)
        ok = pattern.entries[i].value != 0 ||
             fail_usage(error, "%s has a factor of 0; give one such as 16, or -1", syntax->flag);
    layer_pattern_release(&pattern);
    return ok;
}

static bool check_rate_groups(const TrainOptions *o, Error *error) {
    const Recipe *r = &o->recipe;
    PatternSyntax syntax = rate_pattern_syntax;
    syntax.max = o->force ? syntax.max : MOST_LEARNING_RATE;
    bool has_plus = r->loraplus_ratio != 1 && r->model_type != MODEL_FULL,
         has_pattern = r->lr_pattern && *r->lr_pattern;
    if (r->optimizer == OPTIMIZER_PRODIGY && (has_plus || has_pattern))
        return fail_usage(
            error,
            "%s needs several learning rates, and Prodigy finds one for all weights; use another --optimizer",
            has_plus ? "--loraplus-ratio" : "--lr-pattern");
    if (has_plus && r->use_lokr)
        return fail_usage(error, "--loraplus-ratio is for a LoRA's B, which a LoKr lacks; leave it out");
    if (has_pattern && r->learning_rate == 0)
        return fail_usage(
            error, "--lr-pattern follows the schedule of --learning-rate, which is 0; give a rate, and "
                   "end the pattern with *=0");
    return check_pattern(&syntax, r->lr_pattern, error);
}

static bool check_kind(const TrainOptions *o, Error *error) {
    const Recipe *r = &o->recipe;
    const char *flag = o->init_lora                       ? "--init-lora"
                       : r->use_dora                      ? "--use-dora"
                       : r->use_lokr                      ? "--use-lokr"
                       : r->reg_target == REG_TARGET_BASE ? "--reg-target base"
                                                          : NULL;
    if (r->model_type == MODEL_FULL && flag)
        return fail_usage(error, "%s is for an adapter, and --model-type is full; leave one of them out",
                          flag);
    if (r->use_lokr && r->use_dora)
        return fail_usage(error, "--use-lokr and --use-dora are different adapters; give one of them");
    return !r->use_lokr || r->lokr_factor ||
           fail_usage(error, "--lokr-factor is 0; give one such as 16, or -1");
}

static bool check_noise_levels(const TimestepSampling *s, Error *error) {
    if (s->min_sigma > s->max_sigma)
        return fail_usage(error, "--min-sigma %g is above --max-sigma %g; swap them", s->min_sigma,
                          s->max_sigma);
    if (s->weight_curve.count == 1)
        return fail_usage(error, "--loss-weight-curve needs two values or more, such as 0.5,1.5,1");
    return s->line.base_tokens < s->line.max_tokens ||
           fail_usage(error, "--max-image-seq-len must be above --base-image-seq-len; raise it");
}

enum { MAX_FAULTS = 20 }; // more than there are checks below

// Returns how many it has put into `faults`.
static int list_faults(const TrainOptions *o, Error *faults) {
    int count = 0;
    bool is_full = o->recipe.model_type == MODEL_FULL;
    const char *name = o->output_name;
    if (o->micro_batch_size && recipe_rank_samples(&o->recipe) % o->micro_batch_size)
        error_set(&faults[count++], STATUS_USAGE,
                  "--micro-batch-size %lld does not divide %lld, which is --train-batch-size times "
                  "--gradient-accumulation-steps; give one that does, or leave it out",
                  (long long)o->micro_batch_size, (long long)recipe_rank_samples(&o->recipe));
    count += !check_learning_rate(o, &faults[count]);
    if (name && (!name[0] || name[0] == '.' || strpbrk(name, "/\n") || strlen(name) > MAX_OUTPUT_NAME_BYTES))
        error_set(&faults[count++], STATUS_USAGE,
                  "--output-name must be a file name of at most %d bytes, with no slash or leading "
                  "dot; give the folder with --output-dir",
                  MAX_OUTPUT_NAME_BYTES);
    count += !check_kind(o, &faults[count]);
    count += !check_rate_groups(o, &faults[count]);
    count += !check_pattern(&rank_pattern_syntax, o->recipe.rank_pattern, &faults[count]);
    count += !check_pattern(&factor_pattern_syntax, o->recipe.lokr_factor_pattern, &faults[count]);
    count += !check_noise_levels(&o->recipe.timesteps, &faults[count]);
    count += !base_precision_check(o->recipe.base_precision, is_full, &faults[count]);
    if (o->dump_step && o->benchmark)
        error_set(&faults[count++], STATUS_USAGE,
                  "--dump-step and --benchmark are different jobs; give one of them");
    return count + !train_options_check_format(o, &faults[count]);
}

bool train_options_check(const TrainOptions *o, Error *error) {
    Error faults[MAX_FAULTS];
    int count = list_faults(o, faults);
    for (int i = 0; i < count - 1 && !log_is_muted(); i++)
        log_error(faults[i].message);
    if (count)
        *error = faults[count - 1];
    return !count;
}

static bool check_exists(const char *flag, const char *path, Error *error) {
    return !path || path_exists(path) ||
           fail_usage(error, "%s %s does not exist; check the path", flag, path);
}

void train_options_find_faults(void *settings, Options *options) {
    TrainOptions o = *(const TrainOptions *)settings;
    o.recipe.ranks = max_i64(o.runtime.gpus, 1);
    recipe_default_learning_rate(&o.recipe, options);
    Error faults[MAX_FAULTS];
    int count = list_faults(&o, faults);
    if (o.recipe.model_type != MODEL_FULL)
        count += !adapter_targets_check_any_model(o.recipe.lora_target, &faults[count]);
    count += !device_check_name(o.runtime.device, &faults[count]);
    count += !check_exists("--init-lora", o.init_lora, &faults[count]);
    count += !check_exists("--assistant-lora", o.assistant_lora, &faults[count]);
    for (int i = 0; i < count; i++)
        options_fault(options, &faults[i]);
}
