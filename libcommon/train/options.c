#include "train/options.h"

#include "adapters/files/read.h"
#include "adapters/targets.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "kernels/device.h"

#include <math.h>
#include <string.h>

#define RUN(field) offsetof(TrainOptions, field)
#define RECIPE(field) offsetof(Recipe, field)
#define METADATA(field) offsetof(MetadataOptions, field)
#define MAX_STEPS 1e9
#define SAVES "!benchmark !dump-step"

const Option run_options[] = {
    {"output-dir", OPTION_PATH, RUN(output_dir), "output", "where the adapter and checkpoints go",
     .is_output = true, .value_name = "DIR", .needs = SAVES},
    {"output-name", OPTION_STRING, RUN(output_name),
     .help = "names the files in adapters/; the folder's name if absent", .value_name = "NAME",
     .needs = SAVES},
    {"max-train-steps", OPTION_INT, RUN(steps), .help = "steps to take; 1000 if no length is given",
     .max = MAX_STEPS},
    {"num-train-epochs", OPTION_INT, RUN(epochs), .help = "passes over the samples, unless steps are given",
     .max = 1e6, .needs = "!max-train-steps !benchmark", .rival = "max-train-steps"},
    {"init-lora", OPTION_PATH, RUN(init_lora), .help = "start from this adapter, at its rank and strength",
     .value_name = "FILE|DIR"},
    {"assistant-lora", OPTION_PATH, RUN(assistant_lora),
     .help = "a frozen LoRA that is on in training only, as a distilled model needs",
     .value_name = "FILE|DIR"},
    {"checkpointing-steps", OPTION_INT, RUN(checkpointing_steps), "250", "steps between checkpoints",
     .min = 1, .max = MAX_STEPS, .needs = SAVES},
    {"validation-steps", OPTION_INT, RUN(validation_steps),
     .help = "steps between adapters for dit-validate; those of the checkpoints if absent", .max = MAX_STEPS,
     .needs = SAVES},
    {"checkpointing-epochs", OPTION_INT, RUN(checkpointing_epochs), .max = 1e6,
     .help = "epochs between checkpoints, unless steps are given", .needs = SAVES,
     .rival = "checkpointing-steps"},
    {"validation-epochs", OPTION_INT, RUN(validation_epochs), .max = 1e6,
     .help = "epochs between adapters for dit-validate, unless steps are given",
     .needs = SAVES " !validation-steps", .rival = "validation-steps"},
    {"checkpoints-total-limit", OPTION_INT, RUN(checkpoint_limit),
     .help = "checkpoints to keep; if absent, all, or 2 of a full fine-tune", .max = MAX_STEPS,
     .needs = SAVES},
    {"resume-from-checkpoint", OPTION_MODEL, RUN(resume),
     .help = "go on with the run's options and any that are given, or refuse to go on",
     .value_name = "latest|none|DIR", .needs = SAVES},
    {"save-format", OPTION_CHOICE, RUN(save_format), "diffusers",
     "the result's layout; single-file adds the whole model, with any adapter merged, as NAME.safetensors",
     .choices = "diffusers|kohya|single-file", .needs = SAVES},
    {"save-precision", OPTION_ENUM, RUN(save_precision), "auto",
     "the adapter's number type; auto is bf16, or fp32 under --mixed-precision no",
     .choices = "auto|bf16|fp16|fp32|float", .needs = SAVES},
    {"force", OPTION_FLAG, RUN(force),
     .help = "accept a learning rate above 0.01, or below 0.1 with prodigy"},
    {0}};

const Option recipe_options[] = {
    {"lora-rank", OPTION_INT, RECIPE(rank), "16", "the adapter's rank", .aliases = "rank", .min = 1,
     .max = ADAPTER_MAX_RANK, .needs = "!model-type=full"},
    {"lora-alpha", OPTION_DOUBLE, RECIPE(alpha),
     .help = "scales the adapter by alpha / rank; the rank if absent", .above_min = true, .max = 1e6,
     .needs = "!model-type=full"},
    {"learning-rate", OPTION_DOUBLE, RECIPE(learning_rate),
     .help = "the step size; if absent, 1e-4, or 1e-5 for a full fine-tune, or 1 with prodigy", .max = 1e6},
    {"lr-pattern", OPTION_STRING, RECIPE(lr_pattern),
     .help = "other learning rates for some layers, named as in --lora-target; the first match counts",
     .value_name = "LAYER=X,..."},
    {"loraplus-ratio", OPTION_DOUBLE, RECIPE(loraplus_ratio), "1", "LoRA+: B's learning rate over A's",
     .above_min = true, .max = 1000, .needs = "!model-type=full"},
    {"train-batch-size", OPTION_INT, RECIPE(batch_size), "1", "samples that each rank takes at a time",
     .min = 1, .max = 1024},
    {"gradient-accumulation-steps", OPTION_INT, RECIPE(accumulation_steps), "1", "batches in a step",
     .min = 1, .max = 4096},
    {"lr-scheduler", OPTION_ENUM, RECIPE(schedule), "constant",
     "the rate after warm-up: constant, linear, cosine, cosine_with_restarts, cosine_with_min_lr, "
     "polynomial, or the endless sine and cosine_wave",
     .value_name = "NAME",
     .choices = "constant|constant_with_warmup|linear|cosine|cosine_with_restarts|cosine_with_min_lr|"
                "polynomial|sine|cosine_wave"},
    {"lr-warmup-steps", OPTION_INT, RECIPE(warmup_steps), "0", "steps over which the rate rises from 0",
     .max = MAX_STEPS},
    {"lr-warmup-ratio", OPTION_DOUBLE, RECIPE(warmup_ratio), "0",
     "the warm-up as a share of the run, unless its steps are given", .max = 1, .needs = "!lr-warmup-steps",
     .rival = "lr-warmup-steps"},
    {"lr-num-cycles", OPTION_DOUBLE, RECIPE(schedule_cycles), "1",
     "falls of cosine_with_restarts; falls and rises of cosine_with_min_lr", .above_min = true, .max = 1e6,
     .needs = "lr-scheduler=cosine_with_restarts|cosine_with_min_lr"},
    {"lr-power", OPTION_DOUBLE, RECIPE(schedule_power), "1", "of polynomial", .max = 100,
     .needs = "lr-scheduler=polynomial"},
    {"lr-end", OPTION_DOUBLE, RECIPE(final_learning_rate), "1e-7",
     "the least rate of polynomial, cosine_with_min_lr and the waves", .max = 1e6,
     .needs = "lr-scheduler=polynomial|cosine_with_min_lr|sine|cosine_wave"},
    {"lr-half-period", OPTION_INT, RECIPE(half_period_steps), "1000",
     "steps from a wave's crest to its trough", .min = 1, .max = MAX_STEPS,
     .needs = "lr-scheduler=sine|cosine_wave"},
    {"lr-scaling", OPTION_ENUM, RECIPE(scaling), "none",
     "multiplies the rate by the samples in a step, or by their root", .choices = "none|linear|sqrt"},
    {"seed", OPTION_INT, RECIPE(seed), "42", .help = "decides the order, the noise and the adapter's start"},
    {"caption-dropout-probability", OPTION_DOUBLE, RECIPE(caption_dropout), "0",
     "how often a sample trains with the empty prompt", .max = 1},
    {"prior-loss-weight", OPTION_DOUBLE, RECIPE(prior_loss_weight), "1",
     "multiplies the loss of regularisation images", .max = 1000},
    {"reg-target", OPTION_ENUM, RECIPE(reg_target), "image",
     "what a regularisation sample teaches: its image, or the prediction without the trained adapter",
     .choices = "image|base"},
    {"guidance-scale", OPTION_DOUBLE, RECIPE(guidance), "1",
     "the guidance input while training, if the model has one", .max = 100},
    {"model-type", OPTION_ENUM, RECIPE(model_type), "lora", "an adapter, or all the transformer's weights",
     .choices = "lora|full"},
    {"lora-target", OPTION_STRING, RECIPE(lora_target), "all+ffs",
     "the layers to adapt: names such as to_q,to_out.0, or a set", .more_help = adapter_targets_describe_sets,
     .value_name = "SET|NAMES", .needs = "!model-type=full"},
    {"rank-pattern", OPTION_STRING, RECIPE(rank_pattern),
     .help = "other ranks for some of those layers; the first match counts, and 0 leaves a layer out",
     .value_name = "LAYER=N,...", .needs = "!model-type=full"},
    {"lora-init", OPTION_ENUM, RECIPE(lora_init), "uniform",
     "A starts uniform in +-inputs^-0.5, or normal with a deviation of 1 / rank",
     .choices = "uniform|gaussian", .needs = "!model-type=full !use-lokr"},
    {"use-dora", OPTION_FLAG, RECIPE(use_dora), "false", .help = "train each output's magnitude too"},
    {"use-lokr", OPTION_FLAG, RECIPE(use_lokr), "false",
     .help = "train a LoKr, the Kronecker product of a small matrix and one of rank --lora-rank"},
    {"lokr-factor", OPTION_INT, RECIPE(lokr_factor), "-1",
     "the largest side of the small matrix; -1 makes the two about as large", .min = -1, .max = 65536,
     .needs = "use-lokr"},
    {"lokr-factor-pattern", OPTION_STRING, RECIPE(lokr_factor_pattern),
     .help = "other factors for some layers; the first match counts", .value_name = "LAYER=N,...",
     .needs = "use-lokr"},
    {"lokr-full-matrix", OPTION_FLAG, RECIPE(lokr_full_matrix), "false",
     .help = "train the larger matrix whole, at a scale of 1", .needs = "use-lokr"},
    {"lora-dropout", OPTION_DOUBLE, RECIPE(lora_dropout), "0", "the share of the adapter's inputs to drop",
     .max = 1, .below_max = true, .needs = "!model-type=full !use-lokr"},
    {"optimizer", OPTION_ENUM, RECIPE(optimizer), "adamw", "the rule that updates the weights",
     .choices = "adamw|adamw_bf16|adamw8bit|adafactor|prodigy"},
    {"adam-beta1", OPTION_DOUBLE, RECIPE(beta1), "0.9", "decay of the first moment", .max = 1,
     .below_max = true, .needs = "!optimizer=adafactor"},
    {"adam-beta2", OPTION_DOUBLE, RECIPE(beta2), "0.999", "decay of the second moment", .max = 1,
     .below_max = true, .needs = "!optimizer=adafactor"},
    {"adam-epsilon", OPTION_DOUBLE, RECIPE(epsilon), "1e-8", "added to the denominator", .min = 1e-30,
     .max = 1, .needs = "!optimizer=adafactor"},
    {"adam-weight-decay", OPTION_DOUBLE, RECIPE(weight_decay), "1e-4", "decoupled weight decay", .max = 100},
    {"max-grad-norm", OPTION_DOUBLE, RECIPE(max_grad_norm), "1", "clips the gradient to this norm; 0 is off",
     .max = 1e30},
    {"grad-clip-method", OPTION_ENUM, RECIPE(clip_method), "norm",
     "with value, --max-grad-norm bounds each element instead", .choices = "norm|value",
     .needs = "max-grad-norm"},
    {"prodigy-beta3", OPTION_DOUBLE, RECIPE(prodigy_beta3), "0",
     "decay of the sums behind Prodigy's step size; 0 is the root of --adam-beta2", .max = 1,
     .below_max = true, .needs = "optimizer=prodigy"},
    {"prodigy-d-coef", OPTION_DOUBLE, RECIPE(prodigy_d_coef), "1",
     "multiplies the step size that Prodigy estimates", .above_min = true, .max = 1000,
     .needs = "optimizer=prodigy"},
    {"prodigy-decouple", OPTION_FLAG, RECIPE(prodigy_decouple), "true",
     .help = "decay the weights, rather than add them to the gradient", .needs = "optimizer=prodigy"},
    {"prodigy-use-bias-correction", OPTION_FLAG, RECIPE(prodigy_corrects_bias), "true",
     .help = "apply Adam's bias correction", .needs = "optimizer=prodigy"},
    {"prodigy-safeguard-warmup", OPTION_FLAG, RECIPE(prodigy_safeguard), "true",
     .help = "keep a warm-up from inflating Prodigy's step size", .needs = "optimizer=prodigy"},
    {"use-ema", OPTION_FLAG, RECIPE(use_ema), "false",
     .help = "also keep and write a moving average of the weights"},
    {"ema-decay", OPTION_DOUBLE, RECIPE(ema_decay), "0.995", "the most of the average that a step keeps",
     .max = 1, .below_max = true, .needs = "use-ema"},
    TIMESTEP_LAW_OPTIONS(RECIPE(timesteps.law), RECIPE(timesteps.sigmoid_scale)),
    {"discrete-flow-shift", OPTION_DOUBLE, RECIPE(timesteps.shift), "3",
     "the factor of shift; unless given, the model's own if it has one", .above_min = true, .max = 100,
     .needs = "timestep-sampling=shift"},
    {"logit-mean", OPTION_DOUBLE, RECIPE(timesteps.logit_mean), "0", "of logit_normal; higher is less noise",
     .min = -100, .max = 100, .needs = "timestep-sampling=logit_normal"},
    {"logit-std", OPTION_DOUBLE, RECIPE(timesteps.logit_std), "1", "of logit_normal", .max = 100,
     .needs = "timestep-sampling=logit_normal"},
    {"mode-scale", OPTION_DOUBLE, RECIPE(timesteps.mode_scale), "1.29", "of mode", .min = -1, .max = 1.75,
     .needs = "timestep-sampling=mode"},
    {"training-shift", OPTION_DOUBLE, RECIPE(timesteps.training_shift), "1",
     "shifts uniform, logit_normal and mode by this factor", .above_min = true, .max = 100,
     .needs = "timestep-sampling=uniform|logit_normal|mode"},
    {"min-sigma", OPTION_DOUBLE, RECIPE(timesteps.min_sigma), "0", "the lowest noise level to train on",
     .max = 1},
    {"max-sigma", OPTION_DOUBLE, RECIPE(timesteps.max_sigma), "1", "the highest, where 1 is pure noise",
     .max = 1},
    {"preserve-distribution-shape", OPTION_FLAG, RECIPE(timesteps.redraws), "false",
     .help = "draw again outside that range, rather than squeeze every level into it"},
    {"loss-weighting", OPTION_ENUM, RECIPE(timesteps.weighting), "none",
     "weights the loss by its noise level", .choices = "none|sigma_sqrt|cosmap"},
    {"precondition-outputs", OPTION_FLAG, RECIPE(timesteps.weighs_as_latent), "false",
     .help = "take the error of the predicted latent, which is the velocity's times sigma"},
    BASE_PRECISION_OPTIONS(RECIPE(base_precision)),
    {0}};

const Option metadata_options[] = {
    {"metadata-title", OPTION_STRING, METADATA(title), .help = "the result's title", .needs = SAVES},
    {"metadata-author", OPTION_STRING, METADATA(author), .help = "its author", .needs = SAVES},
    {"metadata-description", OPTION_STRING, METADATA(description), .help = "its description", .needs = SAVES},
    {"metadata-license", OPTION_STRING, METADATA(license), .help = "its licence", .needs = SAVES},
    {"metadata-tags", OPTION_STRING, METADATA(tags), .help = "its tags, with commas between them",
     .needs = SAVES},
    {"training-comment", OPTION_STRING, METADATA(comment), .help = "a comment to record with the settings",
     .needs = SAVES " !no-metadata"},
    {"no-metadata", OPTION_FLAG, METADATA(hides_training),
     .help = "record nothing of the training: no settings, steps, base model, trigger word or comment",
     .needs = SAVES},
    {0}};

const Option engine_options[] = {
    {"reserve", OPTION_SIZE, RUN(reserve_bytes),
     .help = "device memory to leave free (default: on a GPU, what dit-validate needs, if the cache has "
             "validation prompts or held-out images)"},
    {"micro-batch-size", OPTION_INT, RUN(micro_batch_size),
     .help = "samples in a pass; it divides the batch times its accumulation steps (default: the planner's "
             "choice)",
     .min = 1, .max = MAX_MICRO_BATCH},
    {"gpus", OPTION_INT, RUN(runtime.gpus), .help = "with --plan: plan for one of this many ranks", .min = 1,
     .max = 4096},
    {"profile", OPTION_FLAG, RUN(runtime.profile),
     .help = "wait for each op, and at the end print the time by op", .needs = "!plan !dump-step"},
    {"deterministic", OPTION_FLAG, RUN(runtime.deterministic),
     .help = "repeat a GPU run bit for bit, with a slower backward pass of attention; a CPU always does"},
    {"recompute", OPTION_ENUM, RUN(recompute), "auto",
     "blocks that run again instead of keeping their activations", .choices = "auto|all|none"},
    {"stream-weights", OPTION_ENUM, RUN(stream_weights), "auto", "weights that are read again for each use",
     .choices = "auto|all"},
    {"gradient-checkpointing", OPTION_FLAG, RUN(gradient_checkpointing),
     .help = "accepted; --recompute decides"},
    {"benchmark", OPTION_FLAG, RUN(benchmark),
     .help = "time real steps on random weights and data, and save nothing", .needs = "!plan"},
    {"resolution", OPTION_INTS, RUN(resolutions), .help = "for --plan and --benchmark, in place of a cache",
     .min = 16, .max = 16384},
    {"reference-resolution", OPTION_INTS, RUN(reference_resolutions),
     .help = "for --plan and --benchmark: the side of each reference that goes with --resolution", .min = 16,
     .max = 16384},
    {"max-sequence-length", OPTION_INT, RUN(text_tokens),
     .help = "the text length, in tokens, that goes with --resolution", .min = 2, .max = 8192},
    {"dump-step", OPTION_PATH, RUN(dump_step), .is_output = true,
     .help = "take one step and write its tensors, and nothing else", .value_name = "FILE", .needs = "!plan"},
    {0}};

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
    return rate <= 0.01 || fail_usage(error, "%s would wreck an %s run; use about %s, or add --force", named,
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

enum { MAX_FAULTS = 16 }; // more than there are checks below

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
    if (is_full && (o->recipe.use_dora || o->init_lora))
        error_set(&faults[count++], STATUS_USAGE,
                  "%s is for an adapter, and --model-type is full; leave one of them out",
                  o->init_lora ? "--init-lora" : "--use-dora");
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
