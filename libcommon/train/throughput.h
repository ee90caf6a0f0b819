// How fast the steps go, and why.
#pragma once

#include "train/step.h"

typedef struct {
    int64_t steps;
    double seconds, data_seconds;
    double recent_flops; // a second, smoothed
    bool has_explained;
} Throughput;

// Once the run is under way, it names in one line what holds it back, if anything does.
void throughput_add(Throughput *pace, const Trainer *trainer, const StepResult *result, double seconds);

// That line, given the shares of the time that went to each; NULL if neither is much. The caller frees it.
char *throughput_cause(const Trainer *trainer, double data_share, double streaming_share);

typedef struct {
    char text[48];
} ThroughputText;

ThroughputText throughput_text(const Throughput *pace, const Trainer *trainer); // "412 TFLOP/s, 42% of peak"
