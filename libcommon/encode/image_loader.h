// Decodes and resizes a list of images on other threads, a few ahead of their use.
#pragma once

#include "encode/job.h"
#include "image/image.h"

typedef struct ImageLoader ImageLoader;

// A bound on the memory that loading one of these items takes.
int64_t image_loader_bytes(const EncodeItem *items, int64_t count);

// At most `ahead` images are being loaded or waiting at a time. Nothing is read before the first image is
// asked for. The items outlive the loader.
ImageLoader *image_loader_create(const EncodeItem *items, int64_t count, int ahead);
void image_loader_destroy(ImageLoader *loader); // accepts NULL

// The next item's crop at its bucket's size, not flipped, for the caller to free. A failure is that item's
// alone.
bool image_loader_next(ImageLoader *loader, Image *image, Error *error);
