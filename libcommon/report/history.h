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
    json_t *pictures; // a new object, with only those whose files exist
} Result;

typedef struct {
    const ResultsIndex *index;
    json_t *status; // NULL without a run
    StepMetrics *steps;
    int64_t step_count;
    Result *results; // by step, and then the lone files
    int64_t result_count;
    const Result *best; // the lowest point of the validation curves, with EMA or without; NULL until there
                        // are two points
} History;

static inline int64_t history_last_step(const History *h) {
    return h->step_count ? h->steps[h->step_count - 1].step : 0;
}

// What cannot be read is left out.
History history_read(const ResultsIndex *index);
void history_release(History *history);

static inline double result_loss(const Result *result) {
    return json_get_number(result->loss, "loss");
}

// The EMA has a curve of its own.
static inline bool result_is_on_curve(const Result *result, bool of_ema) {
    return result->loss && result->step >= 0 && result->is_ema == of_ema;
}

// The order of a History's results. Those of two runs compare equal if they share a column of the page.
int result_compare(const void *left, const void *right);
