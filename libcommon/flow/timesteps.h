// Noise levels. A sigma of 1 is pure noise: x = (1 - sigma) * latent + sigma * noise, and the model predicts
// the velocity, noise - latent.
#pragma once

#include "base/json.h"
#include "base/random.h"
#include "cli/options.h"
#include "models/timestep_law.h"

typedef enum { WEIGHTING_NONE, WEIGHTING_SIGMA_SQRT, WEIGHTING_COSMAP } LossWeighting;

// The logarithm of a dynamic shift is a line through these two points.
typedef struct {
    double base_log_shift, max_log_shift;
    int64_t base_tokens, max_tokens;
} ShiftLine;

typedef struct {
    TimestepLaw law;
    double sigmoid_scale;         // of the dynamic shift, shift and sigmoid
    double shift;                 // of shift
    ShiftLine line;               // of the dynamic shifts
    double logit_mean, logit_std; // of logit_normal; as in diffusers, a higher mean is less noise
    double mode_scale;            // of mode
    double training_shift;        // of uniform, logit_normal and mode
    LossWeighting weighting;
    bool weighs_as_latent;   // the predicted latent's error is taken: the velocity's, times sigma
    DoubleList weight_curve; // a further weight, at evenly spaced sigmas from 0 to 1; or empty
    double min_sigma, max_sigma;
    bool redraws; // outside that range; otherwise the law's draws are mapped linearly onto it
} TimestepSampling;

// A training sigma, within the range.
float timestep_draw(const TimestepSampling *sampling, int64_t image_tokens, Random *random);

// The factor on the squared velocity error of a sample at this sigma.
float timestep_loss_weight(const TimestepSampling *sampling, float sigma);

enum { MAX_LISTED_SIGMAS = 100 };

// How a sampler's steps are moved toward the noisy end.
typedef struct {
    bool dynamic;               // by a shift that grows with the image; otherwise by `shift`
    bool ends_at_table_minimum; // the last sigma before 0 is the least of 1000 training levels, not 1 / steps
    double shift;
    double terminal; // if not 0, the shifted sigmas are stretched away from 1 until the last is this
    ShiftLine line;
    // If not NULL, the logarithm of a dynamic shift, in place of that line.
    double (*log_shift)(int64_t image_tokens, int64_t steps);
    // Before the shift, in place of evenly spaced ones, for just this many steps.
    float listed[MAX_LISTED_SIGMAS];
    int64_t listed_steps;
} SigmaSchedule;

// From a scheduler_config.json. Settings that would change the steps in other ways are refused.
bool sigma_schedule_read(const JsonFile *config, SigmaSchedule *schedule, Error *error);

// From a pipeline's "sample_sigmas", which may be NULL. `model` is its name, for a message.
bool sigma_schedule_list(const json_t *sigmas, const char *model, SigmaSchedule *schedule, Error *error);

// `steps + 1` sigmas, from 1 down to 0.
void sigma_schedule_fill(const SigmaSchedule *schedule, int64_t image_tokens, int64_t steps, float *sigmas);
