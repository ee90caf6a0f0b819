// Prints the mean absolute difference between two PNGs of one size, in whole levels of 255.
#include <png.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/memory.h"

// NULL, with a message, on failure.
static png_byte *read_rgb(const char *path, png_image *image) {
    *image = (png_image){.version = PNG_IMAGE_VERSION};
    if (png_image_begin_read_from_file(image, path)) {
        image->format = PNG_FORMAT_RGB;
        png_byte *levels = NEW(png_byte, (int64_t)image->width * image->height * 3);
        if (png_image_finish_read(image, NULL, levels, 0, NULL))
            return levels;
        free(levels);
    }
    fprintf(stderr, "%s: %s\n", path, image->message);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: picture-distance A.png B.png\n", stderr);
        return STATUS_USAGE;
    }
    png_image a, b;
    png_byte *a_levels = read_rgb(argv[1], &a), *b_levels = read_rgb(argv[2], &b);
    bool ok = a_levels && b_levels && a.width == b.width && a.height == b.height;
    if (ok) {
        int64_t count = (int64_t)a.width * a.height * 3, sum = 0;
        for (int64_t i = 0; i < count; i++)
            sum += abs(a_levels[i] - b_levels[i]);
        printf("%.0f\n", (double)sum / (double)count);
    } else {
        fprintf(stderr, "%s and %s are not PNGs of one size\n", argv[1], argv[2]);
    }
    free(a_levels);
    free(b_levels);
    return ok ? STATUS_DONE : STATUS_FAILED;
}
