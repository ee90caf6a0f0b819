// Warnings that count and name the images which they are about.
#pragma once

#include "dataset/samples/dataset.h"

enum { NAMES_SHOWN = 50 };

typedef struct {
    unsigned note;
    const char *what; // follows "3 images"
} ImageWarning;

// `notes` has a word for each sample. Those that --append keeps are not named.
void warn_of_images(const Dataset *dataset, const unsigned *notes, const ImageWarning *warnings, int count);
