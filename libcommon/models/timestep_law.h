// The distributions of noise levels that a run may train on. Each family names its default, and
// flow/timesteps.h draws from them.
#pragma once

// In the order of the option's choices. A dynamic shift grows with the image, as FLUX.1's does.
typedef enum {
    LAW_DYNAMIC_SHIFT,
    LAW_SHIFT,
    LAW_SIGMOID,
    LAW_UNIFORM,
    LAW_LOGIT_NORMAL,
    LAW_MODE,
    LAW_UNIFORM_DYNAMIC_SHIFT
} TimestepLaw;

// For an option's `needs`.
#define DYNAMIC_LAWS "timestep-sampling=flux_shift|uniform_flux_shift"

// The two rows of an option table that name the laws, given the offsets of their fields.
// clang-format off
#define TIMESTEP_LAW_OPTIONS(law, sigmoid_scale)                                                     \
    {"timestep-sampling", OPTION_ENUM, law, "flux_shift",                                            \
     "how noise levels are drawn: flux_shift, shift, sigmoid, uniform, logit_normal, mode or "       \
     "uniform_flux_shift; unless given, shift for a model that was trained with a fixed shift",      \
     .value_name = "NAME",                                                                           \
     .choices = "flux_shift|shift|sigmoid|uniform|logit_normal|mode|uniform_flux_shift"},            \
    {"sigmoid-scale", OPTION_DOUBLE, sigmoid_scale, "1",                                             \
     "the spread of flux_shift, shift and sigmoid", .max = 100,                                      \
     .needs = "timestep-sampling=flux_shift|shift|sigmoid"}
// clang-format on
