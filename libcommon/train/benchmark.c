#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "train/train.h"

bool train_benchmark(Trainer *t, Error *error) {
    Stepper *s = &t->stepper;
    StepResult result;
    if (!trainer_plan(t, (JobNeeds){0}, error) || !trainer_start(t, NULL, error))
        return false;
    // The steps' time leaves out the modulation windows. The first step touches fresh memory, so it counts
    // only if it is the only one.
    double began = 0;
    do {
        if (s->at.step <= 1)
            began = clock_seconds() - s->window_seconds;
        if (!step_take(s, &result, error))
            return false;
    } while (s->at.step < t->options->total_steps);
    double mean = (clock_seconds() - s->window_seconds - began) / (double)max_i64(s->at.step - 1, 1);
    // Each step pays for its share of a window, as in a long run.
    double samples = (double)rank_split_samples(&t->data);
    double seconds = mean + s->window_seconds * samples /
                                (double)max_i64(s->windows_evaluated * t->graphs.window.inputs.samples, 1);
    runtime_print_profile(s->runtime, s->at.step);
    int64_t peak_bytes = runtime_peak_bytes(s->runtime);
    const char *device = runtime_device(s->runtime)->name;
    log_result(json_pack("{s:f, s:f, s:I, s:o, s:s, s:o, s:o}", "seconds_per_step", seconds, "tflops",
                         result.flops / seconds / 1e12, "peak_bytes", (json_int_t)peak_bytes, "device",
                         json_text(device), "precision", dtype_name(runtime_precision(s->runtime)), "loss",
                         json_finite(result.loss), "grad_norm", json_finite(result.update.gradient_norm)),
               "seconds_per_step %.4g  tflops %.4g  peak_bytes %lld (%s)  on %s", seconds,
               result.flops / seconds / 1e12, (long long)peak_bytes, format_bytes(peak_bytes).text, device);
    return true;
}
