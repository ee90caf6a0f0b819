// ai-toolkit's settings. What each should become is read from that trainer's source.
#include "base/json.h"
#include "peers/translation.h"

#include "tests/unit/peer_configs.h"

#define FLUX "model: {name_or_path: m, is_flux: true}, "
#define LORA "network: {type: lora}, "

// `keys` are those of the process.
static bool parse_process(const char *keys) {
    AUTO_FREE char *config = string_format("job: extension\nconfig: {name: run, process: [{%s}]}\n", keys);
    return parse(config);
}

// `expected` is "name=value ...", where a value of - means that the option was left alone.
static void assert_becomes(const char *keys, const char *expected) {
    assert_ok(parse_process(keys));
    json_auto_t *resolved = options_to_json(options);
    AUTO_FREE char *copy = string_copy(expected);
    for (char *rest = copy, *wanted; (wanted = strsep(&rest, " "));) {
        const char *name = strsep(&wanted, "=");
        const char *found = options_given(options, name) ? value_text(&(Translation){.options = options},
                                                                      json_object_get(resolved, name))
                                                         : "-";
        if (!same_value_text(found, wanted))
            fail_msg("%s is %s, not %s, for\n%s", name, found, wanted, keys);
    }
}

static void settings_keep_their_meanings(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {FLUX LORA,
         "model_type=lora lora_rank=4 lora_alpha=- learning_rate=1e-6 max_train_steps=1000 adam_epsilon=1e-6 "
         "adam_weight_decay=0.01 mixed_precision=no save_precision=fp16 timestep_sampling=sigmoid "
         "checkpointing_steps=1000 max_sequence_length=512 bucket_reso_steps=32 output_name=run "
         "validation_steps=-"},
        {FLUX, "model_type=full save_format=-"},
        {"model: {arch: zimage}", "model_type=full save_format=single-file bucket_reso_steps=16"},
        {FLUX "network: {linear: 8, rank: 2, linear_alpha: 1}", "model_type=lora lora_rank=2 lora_alpha=-"},
        {FLUX "network: {type: DoRA}", "use_dora=true"},
        {FLUX "network: {type: lokr, linear: 8, lokr_factor: 4}",
         "use_lokr=true lokr_full_matrix=true lokr_factor=4 lora_rank=-"},
        {FLUX "network: {type: lokr, linear: 8, lokr_full_rank: false}", "lokr_full_matrix=- lora_rank=8"},
        {LORA "model: {arch: krea2, quantize: true}", "base_model_precision=fp8"},
        {LORA "model: {arch: krea2, quantize: true, qtype: uint4}", "base_model_precision=nf4"},
        {LORA "model: {arch: krea2, quantize: false, qtype: uint4}", "base_model_precision=-"},
        {LORA "model: {arch: 'zimage:deturbo', name_or_path: a/b, extras_name_or_path: c/d}",
         "model=a/b vae=c/d text_encoder=c/d"},
        {LORA "model: {arch: flux_kontext}, train: {timestep_type: shift}",
         "model_variant=flux1-kontext timestep_sampling=uniform_flux_shift max_image_seq_len=1024"},
        {LORA "model: {is_v3: true}, train: {timestep_type: shift, bypass_guidance_embedding: true}",
         "timestep_sampling=uniform training_shift=3"},
        {FLUX LORA "train: {timestep_type: shift, linear_timesteps: true}", "timestep_sampling=uniform"},
        {FLUX LORA "train: {timestep_type: linear, min_denoising_steps: 100, max_denoising_steps: 750}",
         "min_sigma=0.25 max_sigma=0.9"},
        // The normal distribution's upper quartile is 0.67449.
        {FLUX LORA "train: {min_denoising_steps: 250, max_denoising_steps: 500}",
         "min_sigma=0.5 max_sigma=0.662508 preserve_distribution_shape=true"},
        {FLUX LORA "train: {max_denoising_steps: 999}", "min_sigma=-"},
        {FLUX LORA "train: {gradient_accumulation: 4, steps: 100}",
         "gradient_accumulation_steps=4 max_train_steps=100 max_grad_norm=0.25 adam_epsilon=2.5e-7"},
        {FLUX LORA "train: {gradient_accumulation_steps: 4, steps: 100}",
         "gradient_accumulation_steps=4 max_train_steps=25 checkpointing_steps=250"},
        {FLUX LORA "train: {diff_output_preservation: true, diff_output_preservation_class: '[name] dog'}",
         "reg_target=base gradient_accumulation_steps=2 max_grad_norm=0.5"},
        {FLUX LORA "train: {optimizer: adafactor}", "max_grad_norm=0 adam_weight_decay=0"},
        {FLUX LORA "train: {optimizer: adam8bit}", "optimizer=adamw8bit adam_weight_decay=0"},
        {FLUX LORA "train: {optimizer: Prodigy, lr: 1, optimizer_params: {d_coef: 2, betas: [0.8, 0.9]}}",
         "prodigy_d_coef=2 adam_beta1=0.8 adam_beta2=0.9 prodigy_use_bias_correction=false "
         "adam_weight_decay=0"},
        {FLUX LORA "train: {optimizer: prodigyopt, lr: 1e-4}", "optimizer=prodigy learning_rate=1"},
        {FLUX LORA "train: {optimizer: prodigy8bit}", "optimizer=prodigy learning_rate=1"},
        {FLUX LORA "train: {optimizer: prodigy, lr: 0.1}", "learning_rate=0.1"},
        {FLUX LORA "save: {save_every: 0}", "checkpointing_steps=1e9"},
        {FLUX LORA "save: {save_every: 1}", "checkpointing_steps=1"},
        {FLUX LORA "train: {lr_scheduler: constant_with_warmup}", "lr_warmup_steps=1000"},
        {FLUX LORA "train: {lr_scheduler: cosine, lr_scheduler_params: {eta_min: 1e-7}}",
         "lr_scheduler=cosine_with_min_lr lr_num_cycles=0.5 lr_end=1e-7"},
        {FLUX LORA "train: {ema_config: {use_ema: true}}", "use_ema=true ema_decay=0.999"},
        {FLUX LORA "trigger_word: '[name]x', sample: {width: 768, neg: false, seed: -1}",
         "trigger_word=runx validation_resolution=768x512 validation_negative_prompt=-"}};
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_becomes(cases[i][0], cases[i][1]);
}

static void what_would_change_the_result_is_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"model: {arch: wan21}", "model.arch = wan21"},
        {"type: concept_slider", "sliders"},
        {FLUX "network: {type: locon}", "set it to lora|lokr|dora"},
        {FLUX "train: {bypass_guidance_embedding: true}", "guidance input"},
        {FLUX "train: {timestep_type: lognorm_blend}", "train.timestep_type"},
        {FLUX "train: {timestep_type: shift, max_denoising_steps: 500}", "--min-sigma"},
        {FLUX "train: {lr_scheduler: linear}", "start_factor"},
        {FLUX "train: {optimizer: automagic}", "train.optimizer = automagic"},
        {FLUX "train: {optimizer: adam, optimizer_params: {weight_decay: 0.1}}", "decoupled"},
        {FLUX "train: {noise_multiplier: 0}", "train.noise_multiplier"},
        {FLUX "train: {step: 5}", "did you mean --train.steps"},
        {FLUX "train: {diff_output_preservation: true}, datasets: [{is_reg: true}]", "one target"},
        {FLUX "network: {network_kwargs: {only_if_contains: [absent]}}", "no layer to adapt"},
        {"model: {name_or_path: '${MODEL}'}", "environment"},
        {FLUX "}, {type: sd_trainer", "a file is one run"}};
    for (int i = 0; i < COUNT_OF(cases); i++)
        if (parse_process(cases[i][0]) || !faults_hold(cases[i][1]))
            fail_msg("no fault has '%s', for\n%s", cases[i][1], cases[i][0]);
}

// Each name of the table's groups, as a path of nested keys, is named in a fault or a remark.
static void no_key_passes_in_silence(void **state) {
    (void)state;
    const char *name;
    const json_t *rule;
    json_object_foreach(peer_section(peer_named("ai-toolkit"), "rules"), name, rule) {
        // These are named by other words, or ask for what happens anyway.
        if (string_starts_with(name, "config.") ||
            name_position(name, "save.push_to_hub|logging.use_wandb|train.unload_text_encoder|train.lr_"
                                "scheduler_params.num_warmup_"
                                "steps|save.save_format|train.disable_sampling") >= 0)
            continue;
        AUTO_FREE char *path = text_replace(name, ".", "\": {\""), *keys = string_format("\"%s\": 9", path);
        for (const char *dot = name; (dot = strchr(dot, '.')); dot++)
            string_append(&keys, "}");
        assert_ok(parse_process(""));
        json_auto_t *plain = options_to_json(options),
                    *after = parse_process(keys) ? options_to_json(options) : NULL;
        if (json_equal(plain, after) && !remarks_hold(REMARK_NOTE, name) &&
            !remarks_hold(REMARK_WARNING, name))
            fail_msg("%s passes in silence", name);
    }
}

// A default for an option that no tool has would be dropped in silence.
static void defaults_name_real_options(void **state) {
    (void)state;
    assert_ok(parse(""));
    for (Peer peer = PEER_NONE + 1; peer < peer_end(); peer++) {
        const char *section, *name;
        json_t *defaults, *value;
        json_object_foreach(peer_section(peer, "defaults"), section, defaults) {
            json_object_foreach(defaults, name, value) {
                if (options_use_of(options, name) == USE_UNKNOWN)
                    fail_msg("%s: defaults.%s.%s", peer_title(peer), section, name);
            }
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(settings_keep_their_meanings), scratch_test(what_would_change_the_result_is_refused),
        scratch_test(no_key_passes_in_silence), scratch_test(defaults_name_real_options)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    options_free(options);
    return failures;
}
