// --preserve-class: each trained picture comes again as a regularisation sample, whose captions have the
// class's words for the trigger word. A copy has its picture's crops, and so shares its latents.
#pragma once

#include "dataset/samples/dataset.h"

// Adds the copies at the end, where `dataset` must have room to double. A sample that --append keeps keeps
// its copy in `previous`, unless it is now held out.
void class_copies_add(Dataset *dataset, const SampleList *previous);
