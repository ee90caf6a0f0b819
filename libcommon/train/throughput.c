#include "train/throughput.h"

#include "base/log.h"
#include "base/memory.h"

#include <math.h>
#include <stdio.h>

// Before this, the page cache and the loader have not settled.
enum { SETTLED_STEPS = 3, SETTLED_SECONDS = 60 };
static const double SMOOTHING = 0.1, MOST_DATA_SHARE = 0.1;

// A GPU computes while it streams, and a CPU does not.
static double most_streaming_share(const Trainer *t) {
    return runtime_device(t->runtime)->kind == DEVICE_CUDA ? 0.7 : 0.2;
}

char *throughput_cause(const Trainer *t, double data_share, double streaming_share) {
    if (data_share > MOST_DATA_SHARE)
        return string_format("steps wait for data %.0f%% of the time; put cache %s on a faster disk, or give "
                             "this process more cores",
                             100 * data_share, t->options->common.cache);
    if (streaming_share <= most_streaming_share(t))
        return NULL;
    return string_format(
        "streaming holds the steps back: it takes %.0f%% of the time; give the run more memory%s",
        100 * fmin(streaming_share, 1), t->lora ? ", or use a smaller --base-model-precision" : "");
}

static bool explain(const Throughput *pace, const Trainer *t) {
    char *cause = throughput_cause(t, pace->data_seconds / pace->seconds,
                                   runtime_streaming_share(t->runtime, pace->steps, pace->seconds));
    if (!cause)
        return false;
    log_warning("%s", cause);
    free(cause);
    return true;
}

void throughput_add(Throughput *pace, const Trainer *t, const StepResult *result, double seconds) {
    pace->steps++;
    pace->seconds += seconds;
    pace->data_seconds += result->data_seconds;
    pace->recent_flops +=
        fmax(SMOOTHING, 1 / (double)pace->steps) * (result->flops / seconds - pace->recent_flops);
    if (!pace->has_explained && pace->steps >= SETTLED_STEPS && pace->seconds >= SETTLED_SECONDS)
        pace->has_explained = explain(pace, t);
}

ThroughputText throughput_text(const Throughput *pace, const Trainer *t) {
    ThroughputText out;
    double peak = runtime_peak_flops(t->runtime);
    int length = snprintf(out.text, sizeof out.text, "%.3g TFLOP/s", pace->recent_flops / 1e12);
    if (peak > 0)
        snprintf(out.text + length, sizeof out.text - (size_t)length, ", %.0f%% of peak",
                 100 * pace->recent_flops / peak);
    return out;
}
