// What dit-bucket says of pairs for editing.
#pragma once

#include "dataset/samples/dataset.h"

void dataset_warn_of_references(const Dataset *dataset);
void dataset_note_references(const Dataset *dataset);
