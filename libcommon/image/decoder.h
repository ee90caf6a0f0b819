// Inside image/ only: what the decoder of each format provides.
#pragma once

#include "image/image.h"

#define DECODER_CUT_SHORT "the file is cut short; copy or download it again"

// CMYK is inverted, as Adobe's programs write it: 255 is bare paper.
typedef enum { PIXELS_RGB, PIXELS_RGBA, PIXELS_CMYK } PixelLayout;

// The caller frees the pixels and the profile, after a failure too.
typedef struct {
    bool keep_pixels; // set by the caller; without it the file is only checked
    bool size_only;   // set by the caller: decoding fails as soon as the size is known
    bool too_large;
    Image image; // as stored, in `layout`
    PixelLayout layout;
    bool grey;                 // its three channels are copies of one
    int orientation;           // EXIF's 1 to 8, or 0
    bool has_exif_orientation; // even an invalid one, which overrules any other
    int text_orientation;      // likewise 1 to 8 or 0, from XMP or a PNG's text
    uint8_t *profile;
    int64_t profile_bytes;
    unsigned notes;
} Decoding;

bool decode_png(const uint8_t *bytes, int64_t size, Decoding *decoding, Error *error);
bool decode_jpeg(const uint8_t *bytes, int64_t size, Decoding *decoding, Error *error);
bool decode_webp(const uint8_t *bytes, int64_t size, Decoding *decoding, Error *error);

// Checks the size against the limit, and records it.
bool decoding_set_size(Decoding *decoding, int64_t width, int64_t height, Error *error);
void decoding_copy_profile(Decoding *decoding, const uint8_t *bytes, int64_t size);
bool rgba_has_transparency(const uint8_t *rgba, int64_t count);

// orientation.c

// Takes the orientation from EXIF data, with or without its "Exif" header, unless one is already known.
void decoding_read_exif(Decoding *decoding, const uint8_t *bytes, int64_t size);
// These two set `text_orientation`. The second takes EXIF data as ImageMagick puts it in a PNG, and
// changes nothing if that has none.
void decoding_read_xmp(Decoding *decoding, const void *bytes, int64_t size);
void decoding_read_exif_text(Decoding *decoding, const char *text);

// colour.c

// Adds the notes about the profile, and converts the pixels, if they were kept, to RGB for this use.
void decoding_finish_colour(Decoding *decoding, ImageUse use);
