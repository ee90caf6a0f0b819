// Noise levels and learning rates, against values from diffusers 0.35.2 and from the normal distribution.
#include "base/memory.h"
#include "flow/timesteps.h"
#include "models/family.h"
#include "train/lr_schedule.h"

#include "tests/unit/support.h"

#include <math.h>

static Error error;

static void timestep_laws_have_their_quantiles(void **state) {
    (void)state;
    static const double shares[] = {0.1, 0.5, 0.9};
    static const struct {
        TimestepSampling sampling;
        int64_t tokens;
        double quantiles[3];
    } laws[] = {
        // k e^z / (1 + k e^z), for z = -1.2816, 0 and 1.2816 times the scale.
        {{LAW_SIGMOID, .sigmoid_scale = 2}, 1, {0.0715, 0.5, 0.9285}},
        {{LAW_SHIFT, .sigmoid_scale = 1, .shift = 3}, 1, {0.4544, 0.75, 0.9153}},
        {{LAW_DYNAMIC_SHIFT, .sigmoid_scale = 1}, 4096, {0.4672, 0.7595, 0.9192}},
        {{LAW_DYNAMIC_SHIFT, .sigmoid_scale = 1}, 1024, {0.3426, 0.6525, 0.8712}},
        {{LAW_DYNAMIC_SHIFT, .sigmoid_scale = 1, .line = {0.5, 1.15, 256, 6400}},
         6400,
         {0.4672, 0.7595, 0.9192}},
        {{LAW_UNIFORM, .training_shift = 1}, 1, {0.1, 0.5, 0.9}},
        // compute_density_for_timestep_sampling, through the scheduler's table.
        {{LAW_LOGIT_NORMAL, .logit_mean = 0.5, .logit_std = 1.5, .training_shift = 1},
         1,
         {0.082, 0.378, 0.806}},
        {{LAW_MODE, .mode_scale = 1.29, .training_shift = 1}, 1, {0.198, 0.5, 0.803}},
        // The same through SD3's table, which is shifted by 3.
        {{LAW_UNIFORM, .training_shift = 3}, 1, {0.254, 0.750, 0.964}},
        {{LAW_LOGIT_NORMAL, .logit_mean = 0.5, .logit_std = 1.5, .training_shift = 3},
         1,
         {0.211, 0.647, 0.926}},
        {{LAW_MODE, .mode_scale = 1.29, .training_shift = 3}, 1, {0.427, 0.751, 0.924}},
        // 0.2 + 0.4 * torch.randn(n).sigmoid(), and the draws of the latter that lie from 0.2 to 0.6.
        {{LAW_SIGMOID, .sigmoid_scale = 1, .min_sigma = 0.2, .max_sigma = 0.6}, 1, {0.2869, 0.4, 0.5131}},
        {{LAW_SIGMOID, .sigmoid_scale = 1, .min_sigma = 0.2, .max_sigma = 0.6, .redraws = true},
         1,
         {0.2538, 0.4179, 0.5629}},
    };
    enum { DRAWS = 40000 };
    for (int law = 0; law < COUNT_OF(laws); law++) {
        int below[3] = {0};
        TimestepSampling sampling = laws[law].sampling;
        sampling.line = sampling.line.max_tokens ? sampling.line : (ShiftLine){0.5, 1.15, 256, 4096};
        sampling.max_sigma = sampling.min_sigma > 0 ? sampling.max_sigma : 1;
        for (uint64_t i = 0; i < DRAWS; i++) {
            Random random = random_stream(1, RANDOM_TIMESTEP, i);
            float sigma = timestep_draw(&sampling, laws[law].tokens, &random);
            assert_true(sigma >= (float)sampling.min_sigma && sigma <= (float)sampling.max_sigma);
            for (int q = 0; q < 3; q++)
                below[q] += sigma < laws[law].quantiles[q];
        }
        for (int q = 0; q < 3; q++)
            assert_float_equal((double)below[q] / DRAWS, shares[q], 0.008);
    }
}

static void loss_weights_follow_compute_loss_weighting_for_sd3(void **state) {
    (void)state;
    static const float sigmas[] = {0.001f, 0.25f, 0.9f};
    static const float weights[][3] = {[WEIGHTING_NONE] = {1, 1, 1},
                                       [WEIGHTING_SIGMA_SQRT] = {999999.9f, 16.00000f, 1.234568f},
                                       [WEIGHTING_COSMAP] = {0.6378943f, 1.018592f, 0.7763656f}};
    for (int kind = 0; kind < COUNT_OF(weights); kind++)
        for (int i = 0; i < COUNT_OF(sigmas); i++) {
            TimestepSampling sampling = {.weighting = (LossWeighting)kind};
            assert_float_equal(timestep_loss_weight(&sampling, sigmas[i]) / weights[kind][i], 1, 1e-5);
            sampling.weighs_as_latent = true;
            assert_float_equal(timestep_loss_weight(&sampling, sigmas[i]) / weights[kind][i] / sigmas[i] /
                                   sigmas[i],
                               1, 1e-5);
        }
    // numpy.interp(sigma, [0, 0.5, 1], [1, 3, 2])
    TimestepSampling curved = {.weight_curve = {(double[]){1, 3, 2}, 3}};
    assert_float_equal(timestep_loss_weight(&curved, 0.125f), 1.5, 1e-6);
    assert_float_equal(timestep_loss_weight(&curved, 0.9f), 2.2, 1e-6);
    assert_float_equal(timestep_loss_weight(&curved, 1), 2, 1e-6);
    assert_float_equal(timestep_loss_weight(&(TimestepSampling){.weighting = WEIGHTING_SIGMA_SQRT}, 0), 1e6,
                       1);
}

static bool read_schedule(const char *text, SigmaSchedule *schedule) {
    JsonFile config;
    bool ok = json_file_parse("scheduler", text, (int64_t)strlen(text), &config, &error) &&
              sigma_schedule_read(&config, schedule, &error);
    json_file_close(&config);
    return ok;
}

#define STRETCHED                                                                                            \
    "{\"use_dynamic_shifting\": true, \"max_shift\": 0.9, \"max_image_seq_len\": 8192, \"shift_terminal\": " \
    "0.02}"

static void sampler_sigmas_follow_the_scheduler_config(void **state) {
    (void)state;
    static const struct {
        const char *config;
        float sigmas[5];
    } cases[] = {
        {"{\"use_dynamic_shifting\": true, \"shift\": 3.0}", {1, 0.904531f, 0.759511f, 0.512844f, 0}},
        {"{\"shift\": 1.0}", {1, 0.75f, 0.5f, 0.25f, 0}},
        {STRETCHED, {1, 0.766709f, 0.455614f, 0.02f, 0}},
    };
    SigmaSchedule schedule;
    for (int c = 0; c < COUNT_OF(cases); c++) {
        float sigmas[5];
        assert_ok(read_schedule(cases[c].config, &schedule));
        sigma_schedule_fill(&schedule, 4096, 4, sigmas);
        for (int i = 0; i < 5; i++)
            assert_float_equal(sigmas[i], cases[c].sigmas[i], 1e-6);
    }
    assert_refused(read_schedule("{\"use_karras_sigmas\": true}", &schedule), "use_karras_sigmas");
    assert_refused(read_schedule("{\"num_train_timesteps\": 500}", &schedule), "num_train_timesteps");
    assert_refused(
        read_schedule("{\"use_dynamic_shifting\": true, \"time_shift_type\": \"linear\"}", &schedule),
        "time_shift_type");
}

static void a_pipelines_own_sigmas_are_shifted_and_stretched_too(void **state) {
    (void)state;
    // From FlowMatchEulerDiscreteScheduler.set_timesteps.
    static const float expected[] = {1, 0.904229f, 0.545053f, 0.02f, 0};
    SigmaSchedule schedule;
    json_auto_t *listed = json_pack("[i,f,f,f]", 1, 0.9, 0.6, 0.3), *rising = json_pack("[f,f]", 0.5, 0.6);
    assert_ok(read_schedule(STRETCHED, &schedule) && sigma_schedule_list(listed, "model", &schedule, &error));
    float sigmas[COUNT_OF(expected)];
    sigma_schedule_fill(&schedule, 4096, 4, sigmas);
    for (int i = 0; i < COUNT_OF(expected); i++)
        assert_float_equal(sigmas[i], expected[i], 1e-6);
    // One step has nothing to stretch.
    sigma_schedule_fill(&schedule, 4096, 1, sigmas);
    assert_true(sigmas[0] == 1 && sigmas[1] == 0);
    assert_refused(sigma_schedule_list(rising, "model", &schedule, &error), "sample_sigmas");
}

static void klein_shifts_by_its_fit_on_tokens_and_steps(void **state) {
    (void)state;
    // From diffusers' compute_empirical_mu.
    static const struct {
        int64_t tokens, steps;
        double mu;
    } cases[] = {{4096, 50, 2.02335116},
                 {4096, 4, 2.29117989},
                 {4300, 28, 2.17085149},
                 {4301, 28, 1.18469693},
                 {9216, 4, 2.01665898}};
    SigmaSchedule schedule = {.dynamic = true,
                              .log_shift =
                                  family_by_class("Flux2KleinPipeline")->architecture->sampling_log_shift};
    for (int c = 0; c < COUNT_OF(cases); c++) {
        float sigmas[51];
        sigma_schedule_fill(&schedule, cases[c].tokens, cases[c].steps, sigmas);
        double halfway = sigmas[cases[c].steps / 2];
        assert_float_equal(log(halfway / (1 - halfway)), cases[c].mu, 1e-5);
    }
}

static void learning_rates_follow_get_scheduler(void **state) {
    (void)state;
    static const double rates[][6] = {
        [SCHEDULE_CONSTANT] = {0, 0.5, 1, 1, 1, 1},
        [SCHEDULE_CONSTANT_WITH_WARMUP] = {0, 0.5, 1, 1, 1, 1},
        [SCHEDULE_LINEAR] = {0, 0.5, 1, 0.75, 0.5, 0.25},
        [SCHEDULE_COSINE] = {0, 0.5, 1, 0.853553, 0.5, 0.146447},
        [SCHEDULE_COSINE_WITH_RESTARTS] = {0, 0.5, 1, 0.5, 1, 0.5},
        [SCHEDULE_COSINE_WITH_MIN_LR] = {0, 0.5, 1, 0.55, 0.1, 0.55}, // transformers'
        [SCHEDULE_POLYNOMIAL] = {0, 0.5, 1, 0.814976, 0.616914, 0.396889},
        // SimpleTuner's: 0.1 + 0.45 * (1 + sin(pi * n / 2)), and the same with cos.
        [SCHEDULE_SINE] = {0, 0.5, 0.55, 1, 0.55, 0.1},
        [SCHEDULE_COSINE_WAVE] = {0, 0.5, 1, 0.55, 0.1, 0.55},
    };
    for (int schedule = 0; schedule < COUNT_OF(rates); schedule++) {
        Recipe recipe = {.learning_rate = 2,
                         .schedule = (LrSchedule)schedule,
                         .warmup_steps = 2,
                         .half_period_steps = 2,
                         .schedule_cycles = 2,
                         .schedule_power = 0.8,
                         .final_learning_rate = 0.2};
        for (int step = 1; step <= 6; step++)
            assert_float_equal(scheduled_learning_rate(&recipe, step, 6) / 2, rates[schedule][step - 1],
                               1e-6);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(timestep_laws_have_their_quantiles),
        cmocka_unit_test(loss_weights_follow_compute_loss_weighting_for_sd3),
        cmocka_unit_test(sampler_sigmas_follow_the_scheduler_config),
        cmocka_unit_test(a_pipelines_own_sigmas_are_shifted_and_stretched_too),
        cmocka_unit_test(klein_shifts_by_its_fit_on_tokens_and_steps),
        cmocka_unit_test(learning_rates_follow_get_scheduler),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
