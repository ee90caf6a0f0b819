// Draws pairs for the edit "make the background blue": a shape on a plain background in FOLDER/before, and
// the same on blue in FOLDER/after. A tiny model needs hundreds, or it learns them by heart.
#include "base/files.h"
#include "base/memory.h"
#include "base/random.h"
#include "image/image.h"

#include <math.h>
#include <stdio.h>

enum { SIDE_PX = 64, OVERSAMPLING = 4, FINE_PX = SIDE_PX * OVERSAMPLING };
typedef enum { CIRCLE, SQUARE, TRIANGLE, CROSS, RING, DIAMOND, SHAPES } Shape;

// Those of pictures.py.
static const uint8_t blue[3] = {45, 95, 220};
static const uint8_t colours[][3] = {{220, 45, 45},  {50, 170, 75},   {250, 215, 45}, {145, 65, 190},
                                     {245, 135, 30}, {242, 242, 242}, {22, 22, 22}};

typedef struct {
    Shape shape;
    const uint8_t *colour;
    double x, y, radius; // as fractions of the side
} Figure;

// (u, v) is measured from the shape's centre, in radii.
static bool is_inside(Shape shape, double u, double v) {
    double near = fmin(fabs(u), fabs(v)), far = fmax(fabs(u), fabs(v)), distance = hypot(u, v);
    switch (shape) {
    case SQUARE:
        return far < 0.85;
    case TRIANGLE:
        return v < 0.86 && sqrt(3) * fabs(u) < v + 0.86;
    case CROSS:
        return far < 1 && near < 1.0 / 3;
    case DIAMOND:
        return near + far < 1.15;
    default:
        return distance < 1 && (shape == CIRCLE || distance > 0.58);
    }
}

static bool draw(const Figure *f, const uint8_t *background, const char *folder, const char *side, int number,
                 Error *error) {
    Image fine = image_new(FINE_PX, FINE_PX);
    for (int64_t y = 0; y < FINE_PX; y++)
        for (int64_t x = 0; x < FINE_PX; x++) {
            bool inside = is_inside(f->shape, ((double)x / FINE_PX - f->x) / f->radius,
                                    ((double)y / FINE_PX - f->y) / f->radius);
            memcpy(fine.pixels + 3 * (y * FINE_PX + x), inside ? f->colour : background, 3);
        }
    Image image = image_resize(&fine, (Rect){0, 0, FINE_PX, FINE_PX}, SIDE_PX, SIDE_PX);
    AUTO_FREE char *own = path_join(folder, side), *path = string_format("%s/%d.png", own, number);
    bool ok = directory_create(own, error) && image_write_png(&image, path, error);
    image_free(&fine);
    image_free(&image);
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: draw-pairs FOLDER COUNT\n", stderr);
        return STATUS_USAGE;
    }
    Random random = random_stream(0, RANDOM_BENCHMARK, 0);
    for (int number = 0; number < strtol(argv[2], NULL, 10); number++) {
        int64_t colour = random_below(&random, COUNT_OF(colours));
        int64_t background = (colour + 1 + random_below(&random, COUNT_OF(colours) - 1)) % COUNT_OF(colours);
        float place[3];
        random_fill_uniform(&random, place, 3, -1, 1);
        Figure figure = {(Shape)(number % SHAPES), colours[colour], 0.5 + 0.1 * place[0],
                         0.5 + 0.1 * place[1], 0.32 + 0.04 * place[2]};
        Error error;
        if (!draw(&figure, colours[background], argv[1], "before", number, &error) ||
            !draw(&figure, blue, argv[1], "after", number, &error)) {
            fprintf(stderr, "%s\n", error.message);
            return STATUS_FAILED;
        }
    }
    return STATUS_DONE;
}
