#include "engine/plan/cost_model.h"

#include <math.h>

// Plans this close to the fastest count as equally fast.
#define SPEED_TOLERANCE 1.02

// A large product hides the rest of its memory traffic behind its arithmetic. This is why small shapes are
// slower.
#define EXPOSED_PRODUCT_BYTES 0.25

static void load_add(Workload *sum, const Workload *part, double times) {
    for (RateClass rate = 0; rate < RATE_COUNT; rate++)
        sum->flops[rate] += part->flops[rate] * times;
    sum->product_bytes += part->product_bytes * times;
    sum->elementwise_bytes += part->elementwise_bytes * times;
    sum->thin_bytes += part->thin_bytes * times;
    sum->launches += part->launches * times;
    for (CopyKind kind = 0; kind < COPY_KINDS; kind++)
        sum->copied_bytes[kind] += part->copied_bytes[kind] * times;
}

void cost_add(Cost *sum, const Cost *part, int64_t times) {
    sum->flops += part->flops * (double)times;
    sum->recomputed_flops += part->recomputed_flops * (double)times;
    sum->elementwise_bytes += part->elementwise_bytes * times;
    sum->adapter_bytes += part->adapter_bytes * times;
    sum->launches += part->launches * times;
    sum->streamed_bytes += part->streamed_bytes * times;
    sum->file_bytes += part->file_bytes * times;
    sum->exchanged_bytes += part->exchanged_bytes * times;
    for (Direction direction = 0; direction < DIRECTIONS; direction++)
        load_add(&sum->loads[direction], &part->loads[direction], (double)times);
}

void cost_add_op(Cost *cost, Direction direction, const OpWork *work, int64_t launches, bool is_recomputed) {
    *(is_recomputed ? &cost->recomputed_flops : &cost->flops) += work->flops;
    cost->elementwise_bytes += work->elementwise_bytes;
    cost->adapter_bytes += work->adapter_bytes;
    cost->launches += launches;
    Workload *load = &cost->loads[direction];
    load->flops[work->rate] += work->flops + work->padding_flops;
    *(work->rate == RATE_THIN ? &load->thin_bytes : &load->product_bytes) += (double)work->product_bytes;
    load->elementwise_bytes += (double)work->elementwise_bytes;
    load->thin_bytes += (double)work->adapter_bytes;
    load->launches += (double)launches;
}

void cost_add_copy(Cost *cost, Direction direction, CopyKind kind, int64_t bytes) {
    *(kind == COPY_LINK ? &cost->exchanged_bytes : &cost->streamed_bytes) += bytes;
    cost->file_bytes += kind == COPY_CACHED || kind == COPY_DISK ? bytes : 0;
    cost->loads[direction].copied_bytes[kind] += (double)bytes;
}

double cost_class_flops(const Cost *cost, RateClass rate) {
    return cost->loads[DIRECTION_FORWARD].flops[rate] + cost->loads[DIRECTION_BACKWARD].flops[rate];
}

static double computing_seconds(const Workload *load, const DeviceSpeed *speed) {
    double seconds =
        (load->elementwise_bytes + EXPOSED_PRODUCT_BYTES * load->product_bytes) / speed->memory_bandwidth +
        load->launches * speed->launch_seconds;
    for (RateClass rate = 0; rate < RATE_COUNT; rate++)
        seconds += rate == RATE_THIN ? 0 : load->flops[rate] / speed->flops[rate];
    // Thin products wait for memory, unless the rank is large.
    return seconds +
           fmax(load->thin_bytes / speed->thin_bandwidth, load->flops[RATE_THIN] / speed->flops[RATE_THIN]);
}

// All copies share one stream.
static double copying_seconds(const Workload *load, const DeviceSpeed *speed) {
    double seconds = 0;
    for (CopyKind kind = 0; kind < COPY_KINDS; kind++)
        seconds += load->copied_bytes[kind] / speed->copy_bandwidth[kind];
    return seconds;
}

double cost_seconds(const Cost *cost, const DeviceSpeed *speed) {
    double seconds = 0;
    for (const Workload *load = cost->loads; load < cost->loads + DIRECTIONS; load++) {
        double computing = computing_seconds(load, speed), copying = copying_seconds(load, speed);
        seconds += fmax(computing, copying) + speed->exposed_fraction * fmin(computing, copying);
    }
    return seconds;
}

double cost_peak_flops(const Cost *cost, const DeviceSpeed *speed) {
    double flops = 0, seconds = 0;
    if (cost->flops == 0 || speed->peak_flops[RATE_16_BIT] == 0)
        return speed->peak_flops[RATE_16_BIT];
    for (RateClass rate = 0; rate < RATE_COUNT; rate++) {
        flops += cost_class_flops(cost, rate);
        seconds += cost_class_flops(cost, rate) / speed->peak_flops[rate];
    }
    return flops / seconds;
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
