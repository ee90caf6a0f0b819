#include "dataset/samples/hold_out.h"

#include "base/hash_map.h"
#include "base/memory.h"

#include <math.h>
#include <string.h>

// In the order in which files are chosen to be held out.
typedef enum { WAS_HELD_OUT, IS_NEW, WAS_TRAINED } PreviousUse;

typedef struct {
    double split;
    PreviousUse previous_use;
    Hash content;
} Candidate;

static int compare_contents(const void *left, const void *right) {
    const Candidate *a = left, *b = right;
    int order = memcmp(&a->content, &b->content, sizeof a->content);
    return order ? order : (int)a->previous_use - (int)b->previous_use;
}

static int compare_candidates(const void *left, const void *right) {
    const Candidate *a = left, *b = right;
    if (a->split != b->split)
        return a->split < b->split ? -1 : 1;
    return a->previous_use != b->previous_use ? (int)a->previous_use - (int)b->previous_use
                                              : compare_contents(a, b);
}

// By content and by path, so that a file stays held out, or in training, when it is moved or edited.
static HashMap index_previous_uses(const SampleList *previous) {
    HashMap uses = {0};
    for (const Sample *old = previous->samples; old < previous->samples + previous->count; old++) {
        PreviousUse use = old->held_out ? WAS_HELD_OUT : WAS_TRAINED;
        hash_map_set(&uses, old->content, use);
        hash_map_set(&uses, hash_string(old->path), use);
    }
    return uses;
}

// One for each distinct content, pool by pool, in the order in which they are taken.
static Candidate *list_candidates(const Sample *samples, const double *splits, int64_t count,
                                  const SampleList *previous, int64_t *distinct) {
    AUTO_FREE_MAP HashMap uses = {0};
    Candidate *all = NEW(Candidate, count);
    int64_t listed = 0;
    for (int64_t i = 0; i < count; i++) {
        if (splits[i] == 0)
            continue;
        if (listed == 0)
            uses = index_previous_uses(previous);
        int64_t use = hash_map_get(&uses, samples[i].content);
        if (use == HASH_MAP_ABSENT)
            use = hash_map_get(&uses, hash_string(samples[i].path));
        all[listed++] =
            (Candidate){splits[i], use == HASH_MAP_ABSENT ? IS_NEW : (PreviousUse)use, samples[i].content};
    }
    qsort(all, (size_t)listed, sizeof *all, compare_contents);
    *distinct = 0;
    for (int64_t i = 0; i < listed; i++)
        if (i == 0 || !hash_equal(all[i].content, all[*distinct - 1].content))
            all[(*distinct)++] = all[i];
    qsort(all, (size_t)*distinct, sizeof *all, compare_candidates);
    return all;
}

static int64_t count_to_hold_out(double split, int64_t pool) {
    if (split >= 1)
        return min_i64((int64_t)split, pool);
    return max_i64(1, min_i64(llround(split * (double)pool), pool - 1));
}

void hold_out(Sample *samples, const double *splits, int64_t count, const SampleList *previous) {
    int64_t distinct;
    AUTO_FREE Candidate *all = list_candidates(samples, splits, count, previous, &distinct);
    AUTO_FREE_MAP HashMap held = {0};
    for (int64_t first = 0, end = 0; first < distinct; first = end) {
        while (end < distinct && all[end].split == all[first].split)
            end++;
        for (int64_t i = 0; i < count_to_hold_out(all[first].split, end - first); i++)
            hash_map_set(&held, all[first + i].content, 0);
    }
    for (int64_t i = 0; i < count; i++)
        if (samples[i].held_out)
            hash_map_set(&held, samples[i].content, 0);
    for (int64_t i = 0; i < count; i++)
        samples[i].held_out = hash_map_has(&held, samples[i].content);
}
