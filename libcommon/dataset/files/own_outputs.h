// Recognises dit's own outputs by their contents, so that they never become samples.
#pragma once

#include <stdbool.h>

// "a run's folder" or the like, for a folder that a scan skips; or NULL.
const char *folder_output_kind(const char *folder);

// Whether it is a PNG as --preview writes it, under a sample's id.
bool file_is_preview(const char *path);
// Whether its images are all previews, and have no captions.
bool folder_holds_previews(const char *folder);
