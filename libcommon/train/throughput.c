#include "train/throughput.h"

#include "base/log.h"
#include "base/memory.h"

#include <math.h>
#include <stdio.h>

// Before this, the page cache and the loader have not settled.
enum { SETTLED_STEPS = 3, SETTLED_SECONDS = 60 };
static const double SMOOTHING = 0.1, MOST_DATA_SHARE = 0.1;

char *throughput_cause(const Throughput *t, double data_share, double streaming_share) {
    if (data_share > MOST_DATA_SHARE)
        return string_format("steps wait for data %.0f%% of the time; put cache %s on a faster disk, or give "
                             "this process more cores",
                             100 * data_share, t->options->common.cache);
    // A GPU computes while it streams, and a CPU does not.
    if (streaming_share <= (runtime_device(t->runtime)->kind == DEVICE_CUDA ? 0.7 : 0.2))
        return NULL;
    return string_format(
        "streaming holds the steps back: it takes %.0f%% of the time; give the run more memory%s",
        100 * fmin(streaming_share, 1),
        t->options->recipe.model_type != MODEL_FULL ? ", or use a smaller --base-model-precision" : "");
}

void throughput_add(Throughput *t, double flops, double seconds, double data_seconds) {
    t->steps++;
    t->seconds += seconds;
    t->data_seconds += data_seconds;
    t->recent_flops += fmax(SMOOTHING, 1 / (double)t->steps) * (flops / seconds - t->recent_flops);
    if (t->has_explained || t->steps < SETTLED_STEPS || t->seconds < SETTLED_SECONDS)
        return;
    AUTO_FREE char *cause = throughput_cause(t, t->data_seconds / t->seconds,
                                             runtime_streaming_share(t->runtime, t->steps, t->seconds));
    if (cause)
        log_warning("%s", cause);
    t->has_explained = cause;
}

ShortText throughput_text(const Throughput *t) {
    ShortText out;
    double peak = runtime_peak_flops(t->runtime);
    int length = snprintf(out.text, sizeof out.text, "%.3g TFLOP/s", t->recent_flops / 1e12);
    // A card that boosts past its nominal clock can beat its published peak.
    if (peak > 0)
        snprintf(out.text + length, sizeof out.text - (size_t)length, ", %.0f%% of peak",
                 100 * fmin(t->recent_flops / peak, 1));
    return out;
}
