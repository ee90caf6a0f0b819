// Measures how fast the steps go, and names what holds them back.
#pragma once

#include "base/format.h"
#include "train/options.h"

typedef struct {
    const Runtime *runtime;
    const TrainOptions *options;
    int64_t steps;
    double seconds, data_seconds;
    double recent_flops; // a second, smoothed
    bool has_explained;
} Throughput;

// Adds a step, of which `data_seconds` went to waiting for the loader. Once the run is under way, it warns
// once of what holds it back, if anything does.
void throughput_add(Throughput *throughput, double flops, double seconds, double data_seconds);

// That warning, given the shares of the time that went to each; NULL if neither is much. The caller frees it.
char *throughput_cause(const Throughput *throughput, double data_share, double streaming_share);

ShortText throughput_text(const Throughput *throughput); // "412 TFLOP/s, 42% of peak"
