#include "flow/timesteps.h"

#include "base/memory.h"
#include "models/supported.h"

#include <math.h>

enum { TABLE_LENGTH = 1000 };

// The defaults of diffusers' FlowMatchEulerDiscreteScheduler.
static const SigmaSchedule default_schedule = {.shift = 1, .line = {0.5, 1.15, 256, 4096}};

static double shifted(double sigma, double shift) {
    return shift * sigma / (1 + (shift - 1) * sigma);
}

static double shift_on_line(const ShiftLine *s, int64_t image_tokens) {
    double along = (double)(image_tokens - s->base_tokens) / (double)(s->max_tokens - s->base_tokens);
    return exp(s->base_log_shift + along * (s->max_log_shift - s->base_log_shift));
}

static double schedule_shift(const SigmaSchedule *s, int64_t image_tokens) {
    return s->dynamic ? shift_on_line(&s->line, image_tokens) : s->shift;
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static float draw_by_law(const TimestepSampling *s, int64_t image_tokens, Random *random) {
    double normal = random_normal(random), uniform = random_uniform(random);
    double logistic = sigmoid(s->sigmoid_scale * normal),
           dynamic_shift = shift_on_line(&s->line, image_tokens);
    switch (s->law) {
    case LAW_DYNAMIC_SHIFT:
        return (float)shifted(logistic, dynamic_shift);
    case LAW_UNIFORM_DYNAMIC_SHIFT:
        return (float)shifted(uniform, dynamic_shift);
    case LAW_SHIFT:
        return (float)shifted(logistic, s->shift);
    case LAW_SIGMOID:
        return (float)logistic;
    case LAW_LOGIT_NORMAL:
        return (float)shifted(1 - sigmoid(s->logit_mean + s->logit_std * normal), s->training_shift);
    case LAW_MODE:
        return (float)shifted(uniform + s->mode_scale * (pow(cos(M_PI * uniform / 2), 2) - 1 + uniform),
                              s->training_shift);
    default:
        return (float)shifted(uniform, s->training_shift);
    }
}

float timestep_draw(const TimestepSampling *s, int64_t image_tokens, Random *random) {
    // A range that the law all but never reaches gets the linear map in the end.
    enum { MOST_DRAWS = 100000 };
    float sigma = draw_by_law(s, image_tokens, random);
    for (int i = 0; s->redraws && i < MOST_DRAWS; i++) {
        if (sigma >= s->min_sigma && sigma <= s->max_sigma)
            return sigma;
        sigma = draw_by_law(s, image_tokens, random);
    }
    return (float)(s->min_sigma + (s->max_sigma - s->min_sigma) * sigma);
}

float timestep_loss_weight(const TimestepSampling *s, float sigma) {
    // The trainers that define these weights draw from a table, whose least entry keeps 1 / sigma finite.
    double level = fmax(sigma, 1.0 / TABLE_LENGTH), weight = s->weighs_as_latent ? level * level : 1;
    if (s->weighting == WEIGHTING_SIGMA_SQRT)
        weight /= level * level;
    else if (s->weighting == WEIGHTING_COSMAP)
        weight *= 2 / (M_PI * (1 - 2 * level + 2 * level * level));
    const DoubleList *curve = &s->weight_curve;
    if (curve->count > 1) {
        double along = sigma * (double)(curve->count - 1);
        int64_t below = min_i64((int64_t)along, curve->count - 2);
        weight *=
            curve->items[below] + (along - (double)below) * (curve->items[below + 1] - curve->items[below]);
    }
    return (float)weight;
}

bool sigma_schedule_read(const JsonFile *config, SigmaSchedule *s, Error *error) {
    static const char *const unsupported[] = {"use_karras_sigmas", "use_exponential_sigmas",
                                              "use_beta_sigmas", "invert_sigmas", "stochastic_sampling"};
    for (int i = 0; i < COUNT_OF(unsupported); i++) {
        const json_t *value = json_object_get(config->root, unsupported[i]);
        if (json_is_true(value) || json_number_value(value) != 0)
            return fail(error, "%s sets %s, which the Euler sampler does not do; remove that key",
                        config->path, unsupported[i]);
    }
    *s = default_schedule;
    return json_file_bool(config, "use_dynamic_shifting", JSON_OPTIONAL, &s->dynamic, error) &&
           config_supports(config, JSON_OPTIONAL, json_pack("{s:i}", "num_train_timesteps", TABLE_LENGTH),
                           error) &&
           (!s->dynamic || config_supports(config, JSON_OPTIONAL,
                                           json_pack("{s:s}", "time_shift_type", "exponential"), error)) &&
           json_file_double(config, "shift", JSON_OPTIONAL, 0.01, 100, &s->shift, error) &&
           json_file_double(config, "shift_terminal", JSON_OPTIONAL, 0, 0.99, &s->terminal, error) &&
           json_file_double(config, "base_shift", JSON_OPTIONAL, -10, 10, &s->line.base_log_shift, error) &&
           json_file_double(config, "max_shift", JSON_OPTIONAL, -10, 10, &s->line.max_log_shift, error) &&
           json_file_int(config, "base_image_seq_len", JSON_OPTIONAL, 0, 1 << 20, &s->line.base_tokens,
                         error) &&
           json_file_int(config, "max_image_seq_len", JSON_OPTIONAL, s->line.base_tokens + 1, 1 << 24,
                         &s->line.max_tokens, error);
}

bool sigma_schedule_list(const json_t *sigmas, const char *model, SigmaSchedule *s, Error *error) {
    if (!sigmas || json_is_null(sigmas))
        return true;
    s->listed_steps = (int64_t)json_array_size(sigmas);
    bool ok = s->listed_steps > 0 && s->listed_steps <= MAX_LISTED_SIGMAS;
    for (int64_t i = 0; ok && i < s->listed_steps; i++) {
        s->listed[i] = (float)json_number_value(json_array_get(sigmas, (size_t)i));
        ok = s->listed[i] > 0 && s->listed[i] <= (i ? s->listed[i - 1] : 1);
    }
    return ok || fail(error,
                      "%s: \"sample_sigmas\" in model_index.json must be at most %d numbers that fall from 1 "
                      "towards 0; "
                      "restore the model's own file",
                      model, MAX_LISTED_SIGMAS);
}

void sigma_schedule_fill(const SigmaSchedule *schedule, int64_t image_tokens, int64_t steps, float *sigmas) {
    double shift = schedule->dynamic && schedule->log_shift ? exp(schedule->log_shift(image_tokens, steps))
                                                            : schedule_shift(schedule, image_tokens);
    double last = schedule->ends_at_table_minimum ? shifted(1.0 / TABLE_LENGTH, schedule->dynamic ? 1 : shift)
                                                  : 1 / (double)steps;
    for (int64_t i = 0; i < steps; i++) {
        double even = 1 + (last - 1) * (double)i / (double)max_i64(steps - 1, 1);
        sigmas[i] = (float)shifted(steps == schedule->listed_steps ? schedule->listed[i] : even, shift);
    }
    double span = 1 - (double)sigmas[steps - 1];
    for (int64_t i = 0; schedule->terminal > 0 && span > 0 && i < steps; i++)
        sigmas[i] = (float)(1 - (1 - (double)sigmas[i]) * (1 - schedule->terminal) / span);
    sigmas[steps] = 0;
}
