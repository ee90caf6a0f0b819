#include "image/image.h"

#include "base/files.h"
#include "base/memory.h"
#include "image/decoder.h"
#include "image/format.h"

#include <inttypes.h>
#include <string.h>

// Turning a picture in tiles keeps both the rows read and the rows written in the processor's cache.
enum { TILE_PX = 64 };

Image image_new(int width, int height) {
    return (Image){width, height, NEW(uint8_t, (int64_t)width * height * 3)};
}

void image_free(Image *image) {
    free(image->pixels);
    *image = (Image){0};
}

bool decoding_set_size(Decoding *decoding, int64_t width, int64_t height, Error *error) {
    decoding->too_large = width * height > IMAGE_MAX_PIXELS || max_i64(width, height) > IMAGE_MAX_SIDE;
    if (decoding->too_large)
        return fail(error,
                    "at %" PRId64 "x%" PRId64 " it is over the limit of %" PRId64
                    " megapixels or %d a side; scale it down",
                    width, height, IMAGE_MAX_PIXELS / 1000000, IMAGE_MAX_SIDE);
    decoding->image = (Image){(int)width, (int)height, NULL};
    return !decoding->size_only;
}

static bool swaps_sides(int orientation) {
    return orientation >= 5;
}

static void turn_upright(Image *image, int orientation) {
    if (orientation <= 1)
        return;
    bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
    bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    bool swap = swaps_sides(orientation);
    int64_t row_bytes = (int64_t)image->width * 3;
    const uint8_t *origin = image->pixels + (from_right ? row_bytes - 3 : 0) +
                            (from_bottom ? (image->height - 1) * row_bytes : 0);
    int64_t across = from_right ? -3 : 3, down = from_bottom ? -row_bytes : row_bytes;
    int64_t x_step = swap ? down : across, y_step = swap ? across : down;
    Image upright = swap ? image_new(image->height, image->width) : image_new(image->width, image->height);
    for (int64_t left = 0; left < upright.width; left += TILE_PX)
        for (int64_t y = 0; y < upright.height; y++)
            for (int64_t x = left; x < min_i64(left + TILE_PX, upright.width); x++)
                memcpy(upright.pixels + (y * upright.width + x) * 3, origin + x * x_step + y * y_step, 3);
    image_free(image);
    *image = upright;
}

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

static bool decode_for(ImageUse use, const uint8_t *bytes, int64_t size, Image *image, ImageFacts *facts,
                       Error *error) {
    Decoding decoding = {.keep_pixels = image != NULL};
    bool ok = run_decoder(bytes, size, &decoding, error);
    if (ok)
        decoding_finish_colour(&decoding, use);
    else
        image_free(&decoding.image);
    free(decoding.profile);
    decoding_settle_orientation(&decoding);
    int width = decoding.image.width, height = decoding.image.height;
    *facts = swaps_sides(decoding.orientation) ? (ImageFacts){height, width, decoding.notes}
                                               : (ImageFacts){width, height, decoding.notes};
    if (ok && image)
        turn_upright(&decoding.image, decoding.orientation);
    if (image)
        *image = decoding.image;
    return ok;
}

bool image_decode(const uint8_t *bytes, int64_t size, Image *image, ImageFacts *facts, Error *error) {
    return decode_for(IMAGE_AS_PICTURE, bytes, size, image, facts, error);
}

static bool load_unchanged(const char *path, Hash content, ImageUse use, Image *image, Error *error) {
    if (!path_is_file(path))
        return fail(error, "%s is gone; put it back, or run dit-bucket again", path);
    char *bytes;
    int64_t size;
    if (!file_read(path, IMAGE_MAX_FILE_BYTES, &bytes, &size, error))
        return false;
    ImageFacts facts;
    bool ok = hash_equal(hash_bytes(bytes, size), content)
                  ? decode_for(use, (const uint8_t *)bytes, size, image, &facts, error) ||
                        fail_within(error, "%s", path)
                  : fail(error, "%s has changed since it was listed; run dit-bucket again", path);
    free(bytes);
    return ok;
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
