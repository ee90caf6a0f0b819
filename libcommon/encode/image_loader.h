// Decodes and resizes a list of images on other threads, a few ahead of their use.
#pragma once

#include "encode/job.h"
#include "image/image.h"

// The caller sets the first three fields, and zeroes the rest. The items outlive the loader.
typedef struct {
    const EncodeItem *items;
    int64_t count;
    int ahead; // at most this many images are being loaded or waiting at a time
    int64_t started, taken;
    struct ImageLoad *loads; // item i uses number i % ahead
} ImageLoader;

// A bound on the memory that loading one of these items takes.
int64_t image_loader_bytes(const EncodeItem *items, int64_t count);

// The next item's crop at its bucket's size, not flipped, for the caller to free. A failure is that item's
// alone. Nothing is read before the first call.
bool image_loader_next(ImageLoader *loader, Image *image, Error *error);
void image_loader_close(ImageLoader *loader);
