#include "image/image.h"

#include "base/memory.h"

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

void image_orient(Image *image, int orientation) {
    if (orientation <= 1)
        return;
    bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
    bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    bool swap = orientation >= ORIENTATION_TRANSPOSED;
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
