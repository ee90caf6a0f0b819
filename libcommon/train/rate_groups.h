// The groups of trained tensors that have learning rates of their own, from --lr-pattern and
// --loraplus-ratio. Without those there is one group.
#pragma once

#include "train/options.h"

typedef struct {
    const Recipe *recipe;
    LayerPattern pattern;
    int count;
} RateGroups;

// The recipe's options are resolved, and it outlives the result.
RateGroups rate_groups_create(const Recipe *recipe);
void rate_groups_release(RateGroups *groups); // accepts zeroed ones

int rate_group_of(const RateGroups *groups, const TrainedTensor *tensor);
// Its learning rate over the run's.
double rate_group_factor(const RateGroups *groups, int group);

// Fails if an entry of --lr-pattern has none of these tensors.
bool rate_groups_check(const Recipe *recipe, const Parameters *parameters, Error *error);
