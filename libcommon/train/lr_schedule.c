#include "train/lr_schedule.h"

#include "base/memory.h"

#include <math.h>

// From `top` at 0 down to `bottom` at 1, and up again.
static double cosine_between(double top, double bottom, double phase) {
    return bottom + (top - bottom) * (1 + cos(M_PI * phase)) / 2;
}

double scheduled_learning_rate(const Recipe *recipe, int64_t step, int64_t total_steps) {
    int64_t done = step - 1;
    int64_t warmup =
        recipe->warmup_steps ? recipe->warmup_steps : (int64_t)(recipe->warmup_ratio * (double)total_steps);
    double rate = recipe->learning_rate, least = recipe->final_learning_rate;
    if (done < warmup)
        return rate * (double)done / (double)warmup;
    double after = (double)(done - warmup), progress = after / (double)max_i64(total_steps - warmup, 1);
    switch (recipe->schedule) {
    case SCHEDULE_LINEAR:
        return rate * (1 - progress);
    case SCHEDULE_COSINE:
        return cosine_between(rate, 0, progress);
    case SCHEDULE_COSINE_WITH_RESTARTS:
        return cosine_between(rate, 0, fmod(recipe->schedule_cycles * progress, 1));
    case SCHEDULE_COSINE_WITH_MIN_LR:
        return cosine_between(rate, least, recipe->schedule_cycles * progress);
    case SCHEDULE_POLYNOMIAL:
        return least + (rate - least) * pow(1 - progress, recipe->schedule_power);
    case SCHEDULE_SINE:
        return cosine_between(rate, least, after / (double)recipe->half_period_steps - 0.5);
    case SCHEDULE_COSINE_WAVE:
        return cosine_between(rate, least, after / (double)recipe->half_period_steps);
    default:
        return rate;
    }
}
