// Knowing dit's own outputs by what they hold, so that they never join the samples.
#pragma once

#include <stdbool.h>

// "a run's folder" or the like, for a folder in which nothing is a source; or NULL.
const char *folder_output_kind(const char *folder);

// Whether it is a PNG as --preview writes it, under a sample's id.
bool file_is_preview(const char *path);
// Whether its pictures are all previews, and have no captions.
bool folder_holds_previews(const char *folder);
