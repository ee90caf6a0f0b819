// The learning rate over the course of a run, for each --lr-scheduler.
#pragma once

#include "train/options.h"

// For step `step` of `total_steps`, from 1. As in diffusers, a warm-up starts at 0.
double scheduled_learning_rate(const Recipe *recipe, int64_t step, int64_t total_steps);
