// Finds the files in a run's folder that dit wrote although its manifest does not show it. Mostly these are
// the files of a run of the first release, which kept no manifest.
#pragma once

#include "checkpoint/manifest.h"
#include "train/model.h"

// `checkpoint` is the newest whole one, or NULL. Nothing is written.
void adopt_files(Manifest *manifest, const TrainModel *model, const char *checkpoint);
