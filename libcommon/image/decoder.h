// Inside image/ only: what the decoder of each format provides.
#pragma once

#include "image/image.h"

#define DECODER_CUT_SHORT "the file is cut short; copy or download it again"

typedef struct {
    bool keep_pixels; // set by the caller; without it the file is only checked
    Image image;      // as stored; the caller frees the pixels, after a failure too
    int orientation;  // EXIF's 1 to 8, or 0
    unsigned notes;
} Decoding;

bool decode_png(const uint8_t *bytes, int64_t size, Decoding *decoding, Error *error);
bool decode_jpeg(const uint8_t *bytes, int64_t size, Decoding *decoding, Error *error);

// Checks the size against the limit, and records it.
bool decoding_set_size(Decoding *decoding, int64_t width, int64_t height, Error *error);

// Takes the orientation from EXIF data, with or without its "Exif" header, unless one is already known.
void decoding_read_exif(Decoding *decoding, const uint8_t *bytes, int64_t size);
