// How a run has gone so far: the trainer's metrics, and the results in its index.
#pragma once

#include "report/results_index.h"

// NaN where a step was skipped.
typedef struct {
    int64_t step;
    double loss, learning_rate, gradient_norm;
    double unix_time; // estimated from the steps' lengths and the time of the last
} StepMetrics;

// What is known of one target. The pointers are into the index.
typedef struct {
    const char *key, *folder;
    int64_t step; // -1 for a lone file
    bool is_ema;
    json_t *loss;     // on the latest basis; or NULL
    json_t *pictures; // an object of its own, with those that exist
} Result;

typedef struct {
    const ResultsIndex *index;
    json_t *status; // NULL without a run
    StepMetrics *steps;
    int64_t step_count;
    Result *results; // by step, and then the lone files
    int64_t result_count;
    const Result *best; // the point of either validation curve with the least loss, if there are two
} History;

// What cannot be read is left out.
History history_read(const ResultsIndex *index);
void history_release(History *history);

static inline double result_loss(const Result *result) {
    return json_get_number(result->loss, "loss");
}

// The averaged weights have a curve of their own.
static inline bool result_is_on_curve(const Result *result, bool of_ema) {
    return result->loss && result->step >= 0 && result->is_ema == of_ema;
}

// Their order in a History; 0 for results of two runs that belong side by side.
int result_compare(const void *left, const void *right);
