#include "dataset/samples/regularization.h"

#include "base/memory.h"

static bool is_trained_as(const Sample *sample, bool regularization) {
    return !sample->held_out && sample->regularization == regularization;
}

// Shares `extra` repeats among the `members` of one kind, the first ones taking what does not divide.
static void add_repeats(Sample *samples, int64_t count, bool regularization, int64_t members, int64_t extra) {
    int64_t member = 0;
    for (Sample *sample = samples; sample < samples + count; sample++)
        if (is_trained_as(sample, regularization))
            sample->repeats =
                (int)min_i64(sample->repeats + extra / members + (member++ < extra % members), INT32_MAX);
}

static void trim(Sample *samples, int64_t count, int64_t wanted) {
    for (Sample *sample = samples; sample < samples + count; sample++)
        if (is_trained_as(sample, true)) {
            sample->repeats = (int)min_i64(sample->repeats, wanted);
            wanted -= sample->repeats;
        }
}

void balance_regularization(Sample *samples, int64_t count, Balance balance) {
    int64_t members[2] = {0}, in_epoch[2] = {0};
    for (const Sample *sample = samples; sample < samples + count; sample++) {
        members[sample->regularization] += !sample->held_out;
        in_epoch[sample->regularization] += sample_times_in_epoch(sample);
    }
    if (balance == BALANCE_NONE || members[false] == 0 || members[true] == 0)
        return;
    if (in_epoch[true] < in_epoch[false])
        add_repeats(samples, count, true, members[true], in_epoch[false] - in_epoch[true]);
    else if (balance == BALANCE_BOTH)
        add_repeats(samples, count, false, members[false], in_epoch[true] - in_epoch[false]);
    else if (balance == BALANCE_TRIM)
        trim(samples, count, in_epoch[false]);
}
