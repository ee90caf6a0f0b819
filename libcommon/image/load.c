// From a file to upright RGB pixels, through the decoder of its format.
#include "image/image.h"

#include "base/files.h"
#include "base/memory.h"
#include "image/decoder.h"
#include "image/format.h"

static bool run_decoder(const uint8_t *bytes, int64_t size, Decoding *decoding, Error *error) {
    ImageFormat format = image_format(bytes, size, error);
    return (format == IMAGE_FORMAT_PNG && decode_png(bytes, size, decoding, error)) ||
           (format == IMAGE_FORMAT_JPEG && decode_jpeg(bytes, size, decoding, error)) ||
           (format == IMAGE_FORMAT_WEBP && decode_webp(bytes, size, decoding, error));
}

bool image_check_size(const uint8_t *start, int64_t size, Error *error) {
    Decoding decoding = {.size_only = true};
    run_decoder(start, size, &decoding, error);
    free(decoding.profile);
    return !decoding.too_large;
}

bool image_decode(const uint8_t *bytes, int64_t size, ImageUse use, Image *image, ImageFacts *facts,
                  Error *error) {
    Decoding decoding = {.keep_pixels = image != NULL};
    bool ok = run_decoder(bytes, size, &decoding, error);
    if (ok)
        decoding_finish_colour(&decoding, use);
    else
        image_free(&decoding.image);
    free(decoding.profile);
    if (!decoding.has_exif_orientation && decoding.text_orientation > 1) {
        decoding.orientation = decoding.text_orientation;
        decoding.notes |= IMAGE_NOTE_TURNED_BY_TEXT;
    }
    int width = decoding.image.width, height = decoding.image.height;
    *facts = decoding.orientation >= ORIENTATION_TRANSPOSED ? (ImageFacts){height, width, decoding.notes}
                                                            : (ImageFacts){width, height, decoding.notes};
    if (ok && image)
        image_orient(&decoding.image, decoding.orientation);
    if (image)
        *image = decoding.image;
    return ok;
}

static bool load_unchanged(const char *path, Hash content, ImageUse use, Image *image, Error *error) {
    if (!path_is_file(path))
        return fail(error, "%s is gone; put it back, or run dit-bucket again", path);
    AUTO_FREE char *bytes = NULL;
    int64_t size;
    if (!file_read(path, IMAGE_MAX_FILE_BYTES, &bytes, &size, error))
        return false;
    if (!hash_equal(hash_bytes(bytes, size), content))
        return fail(error, "%s has changed since it was listed; run dit-bucket again", path);
    return image_decode((const uint8_t *)bytes, size, use, image, &(ImageFacts){0}, error) ||
           fail_within(error, "%s", path);
}

bool image_load_crop(const char *path, Hash content, ImageUse use, Rect crop, int width, int height,
                     Image *image, Error *error) {
    *image = (Image){0};
    Image whole = {0};
    if (!load_unchanged(path, content, use, &whole, error))
        return false;
    bool inside = crop.x >= 0 && crop.y >= 0 && crop.width > 0 && crop.height > 0 &&
                  crop.width <= whole.width - crop.x && crop.height <= whole.height - crop.y;
    if (inside)
        *image = image_resize(&whole, crop, width, height);
    image_free(&whole);
    return inside || fail(error, "%s: its crop lies outside the picture; run dit-bucket again", path);
}

int64_t image_load_bytes(int source_width, int source_height, int width, int height) {
    // At worst, the picture and the 16-bit coefficients of a progressive JPEG's four inks.
    int64_t decoding = (int64_t)source_width * source_height * (4 + 4 * 2);
    return decoding + (int64_t)width * (source_height + height) * 3;
}
