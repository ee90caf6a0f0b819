#include "engine/plan/cost_model.h"

#include <math.h>

// Plans this close to the fastest count as equally fast.
#define SPEED_TOLERANCE 1.02

void cost_add(Cost *sum, const Cost *part, int64_t times) {
    sum->flops += part->flops * (double)times;
    sum->recomputed_flops += part->recomputed_flops * (double)times;
    sum->elementwise_bytes += part->elementwise_bytes * times;
    sum->adapter_bytes += part->adapter_bytes * times;
    sum->product_bytes += part->product_bytes * times;
    sum->launches += part->launches * times;
    sum->streamed_bytes += part->streamed_bytes * times;
    sum->file_bytes += part->file_bytes * times;
    sum->exchanged_bytes += part->exchanged_bytes * times;
}

double cost_seconds(const Cost *cost, const DeviceSpeed *speed) {
    // A product hides most of its memory traffic behind its arithmetic.
    double bytes =
        (double)(cost->elementwise_bytes + cost->adapter_bytes) + 0.25 * (double)cost->product_bytes;
    double computing = (cost->flops + cost->recomputed_flops) / speed->flops +
                       bytes / speed->memory_bandwidth + (double)cost->launches * speed->launch_seconds;
    double copying = (double)(cost->streamed_bytes - cost->file_bytes) / speed->bus_bandwidth +
                     (double)cost->exchanged_bytes / speed->link_bandwidth +
                     (double)cost->file_bytes / speed->file_bandwidth;
    return fmax(computing, copying) + speed->exposed_fraction * fmin(computing, copying);
}

static bool is_preferred(const Candidate *a, const Candidate *b) {
    if (isfinite(a->seconds) && a->streams != b->streams)
        return b->streams;
    if (isfinite(a->seconds) && a->recomputes != b->recomputes)
        return b->recomputes;
    return a->bytes != b->bytes ? a->bytes < b->bytes : a->seconds < b->seconds;
}

int best_candidate(const Candidate *candidates, int count) {
    int best = 0;
    for (int i = 1; i < count; i++)
        if (candidates[i].seconds < candidates[best].seconds)
            best = i;
    double limit = SPEED_TOLERANCE * candidates[best].seconds;
    for (int i = 0; i < count; i++)
        if (candidates[i].seconds <= limit && is_preferred(&candidates[i], &candidates[best]))
            best = i;
    return best;
}
