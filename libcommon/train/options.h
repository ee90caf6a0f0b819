// The flags of dit-train, and the checks that need no file.
#pragma once

#include "adapters/files/load.h"
#include "adapters/patterns.h"
#include "engine/runtime.h"
#include "flow/timesteps.h"
#include "model_files/source.h"

// Leaves room in a file's name for the step and the suffix.
enum { MAX_OUTPUT_NAME_BYTES = 160 };

typedef enum {
    SCHEDULE_CONSTANT,
    SCHEDULE_CONSTANT_WITH_WARMUP,
    SCHEDULE_LINEAR,
    SCHEDULE_COSINE,
    SCHEDULE_COSINE_WITH_RESTARTS,
    SCHEDULE_COSINE_WITH_MIN_LR, // this one and those below use final_learning_rate
    SCHEDULE_POLYNOMIAL,
    SCHEDULE_SINE,
    SCHEDULE_COSINE_WAVE
} LrSchedule;

typedef enum { LR_SCALING_NONE, LR_SCALING_LINEAR, LR_SCALING_SQRT } LrScaling;

typedef enum { CLIP_BY_NORM, CLIP_BY_VALUE } ClipMethod;

typedef enum { MODEL_LORA, MODEL_FULL } ModelType;

typedef enum { REG_TARGET_IMAGE, REG_TARGET_BASE } RegTarget;

typedef enum {
    OPTIMIZER_ADAMW,
    OPTIMIZER_ADAMW_BF16,
    OPTIMIZER_ADAMW8BIT,
    OPTIMIZER_ADAFACTOR,
    OPTIMIZER_PRODIGY
} OptimizerKind;

// The hyperparameters. A run resumes by itself only while these are unchanged.
typedef struct {
    ModelType model_type;
    bool use_dora, use_lokr, lokr_full_matrix;
    int64_t lokr_factor;
    const char *rank_pattern, *lokr_factor_pattern, *lr_pattern; // see adapters/patterns.h; or NULL
    double lora_dropout;
    const char *lora_target;
    int64_t rank;
    AdapterInit lora_init;
    double alpha; // 0 for each layer's rank; resolve_options fills it in where they are all the same
    OptimizerKind optimizer;
    double learning_rate, loraplus_ratio;
    double unscaled_learning_rate; // which the rates of lr_pattern are beside; resolve_options sets it
    LrSchedule schedule;
    int64_t warmup_steps, half_period_steps;
    double warmup_ratio, schedule_cycles, schedule_power, final_learning_rate;
    LrScaling scaling; // none, once it has gone into learning_rate
    double beta1, beta2, epsilon, weight_decay, max_grad_norm;
    ClipMethod clip_method;
    double prodigy_beta3; // 0 for the root of beta2
    double prodigy_d_coef;
    bool prodigy_decouple, prodigy_corrects_bias, prodigy_safeguard;
    bool use_ema;
    double ema_decay;
    int64_t batch_size, accumulation_steps;
    int64_t ranks; // the launcher's, or --gpus
    TimestepSampling timesteps;
    int64_t seed;
    double guidance, caption_dropout, prior_loss_weight;
    RegTarget reg_target, class_copy_target; // resolve_options sets the second
    BasePrecision base_precision;
} Recipe;

typedef enum { SAVE_AUTO, SAVE_BF16, SAVE_FP16, SAVE_FP32, SAVE_FLOAT } SavePrecision;
typedef enum { STREAM_WEIGHTS_AUTO, STREAM_WEIGHTS_ALL } StreamWeights;

// The --metadata-* flags. A text that is not given is NULL.
typedef struct {
    bool hides_training;
    const char *title, *author, *description, *license, *tags, *comment;
} MetadataOptions;

typedef struct {
    CommonOptions common;
    ModelOptions model;
    RuntimeOptions runtime;
    Recipe recipe;
    MetadataOptions metadata;
    const Options *parsed; // tells which options were given, and where

    const char *output_dir, *output_name, *init_lora, *assistant_lora, *resume;
    char *run_name; // of the adapters and the single file; resolve_options sets it, and the trainer frees it
    int64_t steps, epochs;
    int64_t total_steps; // what those two or the default come to, once the data is known
    int64_t checkpointing_steps, validation_steps, checkpoint_limit;
    int64_t checkpointing_epochs, validation_epochs;
    const char *save_format;
    SavePrecision save_precision;
    bool force;

    int64_t micro_batch_size; // 0 leaves it to the planner
    int64_t reserve_bytes;
    Recompute recompute;
    StreamWeights stream_weights;
    bool gradient_checkpointing;
    double rank_timeout_seconds;
    bool benchmark;
    const char *dump_step;
    IntList resolutions, reference_resolutions;
    int64_t text_tokens;
    bool masks_texts;
} TrainOptions;

extern const Option run_options[];      // in TrainOptions
extern const Option recipe_options[];   // in Recipe
extern const Option metadata_options[]; // in MetadataOptions
extern const Option engine_options[];   // in TrainOptions

extern const PatternSyntax rank_pattern_syntax, factor_pattern_syntax, rate_pattern_syntax;
// One of a checked recipe's patterns, which the caller releases.
LayerPattern recipe_pattern(const PatternSyntax *syntax, const char *text);

// Sets the default, unless --learning-rate is given.
void recipe_default_learning_rate(Recipe *recipe, const Options *parsed);

double recipe_scaled_learning_rate(const Recipe *recipe); // with --lr-scaling applied

// Refuses flags that contradict each other, or that are almost surely a slip. It prints all but the last.
bool train_options_check(const TrainOptions *options, Error *error);
// One of those, to repeat once --init-lora may have made the run a DoRA.
bool train_options_check_format(const TrainOptions *options, Error *error);

// For Tool.find_faults: each of those, and what else can be told without a cache or a model.
void train_options_find_faults(void *settings, Options *options);

enum { MAX_MICRO_BATCH = 1024 };

static inline int64_t recipe_rank_samples(const Recipe *recipe) {
    return recipe->batch_size * recipe->accumulation_steps;
}

static inline int64_t recipe_step_samples(const Recipe *recipe) {
    return recipe_rank_samples(recipe) * recipe->ranks;
}
