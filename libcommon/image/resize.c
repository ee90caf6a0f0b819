// Lanczos resampling with Pillow's arithmetic: 22-bit weights, rows first, and 8 bits between the passes.
#include "image/image.h"

#include "base/memory.h"
#include "base/vector_width.h"

#include <math.h>
#include <string.h>

enum { LOBES = 3, WEIGHT_BITS = 22, STRIP_ROWS = 32, STRIP_BYTES = STRIP_ROWS * 3 };

// For each output position: the inputs that it reads, and their weights.
typedef struct {
    int64_t max_taps;
    int *first, *taps;
    int32_t *weights; // [outputs, max_taps]
} Filter;

static double sinc(double x) {
    return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI);
}

static double lanczos(double x) {
    return -LOBES <= x && x < LOBES ? sinc(x) * sinc(x / LOBES) : 0;
}

static Filter filter_new(int inputs, int outputs) {
    double scale = (double)inputs / outputs, stretch = fmax(scale, 1), support = LOBES * stretch;
    Filter filter = {
        .max_taps = (int64_t)ceil(support) * 2 + 1, .first = NEW(int, outputs), .taps = NEW(int, outputs)};
    filter.weights = NEW(int32_t, outputs * filter.max_taps);
    AUTO_FREE double *exact = NEW(double, filter.max_taps);
    for (int i = 0; i < outputs; i++) {
        double centre = (i + 0.5) * scale, sum = 0;
        int first = (int)fmax(floor(centre - support + 0.5), 0);
        int taps = (int)fmin(floor(centre + support + 0.5), inputs) - first;
        for (int tap = 0; tap < taps; tap++) {
            exact[tap] = lanczos((tap + first - centre + 0.5) * (1 / stretch));
            sum += exact[tap];
        }
        for (int tap = 0; tap < taps; tap++)
            filter.weights[i * filter.max_taps + tap] =
                (int32_t)lround(exact[tap] / sum * (1 << WEIGHT_BITS));
        filter.first[i] = first;
        filter.taps[i] = taps;
    }
    return filter;
}

static void filter_free(Filter *filter) {
    free(filter->first);
    free(filter->taps);
    free(filter->weights);
}

// Line number `output` of the result, from input lines of `bytes` each.
FOR_EACH_VECTOR_WIDTH static void filter_lines(const Filter *filter, int64_t output, const uint8_t *lines,
                                               int64_t bytes, int32_t *restrict sums, uint8_t *restrict out) {
#pragma omp simd
    for (int64_t i = 0; i < bytes; i++)
        sums[i] = 1 << (WEIGHT_BITS - 1);
    for (int64_t tap = 0; tap < filter->taps[output]; tap++) {
        const uint8_t *line = lines + (filter->first[output] + tap) * bytes;
        int32_t weight = filter->weights[output * filter->max_taps + tap];
#pragma omp simd
        for (int64_t i = 0; i < bytes; i++)
            sums[i] += line[i] * weight;
    }
#pragma omp simd
    for (int64_t i = 0; i < bytes; i++) {
        int32_t value = sums[i] >> WEIGHT_BITS;
        out[i] = (uint8_t)(value < 0 ? 0 : value > 255 ? 255 : value);
    }
}

static uint8_t *pixel_at(const Image *image, int64_t x, int64_t y) {
    return image->pixels + (y * image->width + x) * 3;
}

static Image cut_out(const Image *image, Rect crop) {
    Image result = image_new(crop.width, crop.height);
    for (int y = 0; y < crop.height; y++)
        memcpy(pixel_at(&result, 0, y), pixel_at(image, crop.x, crop.y + y), (size_t)crop.width * 3);
    return result;
}

// A strip of rows is transposed, so that its columns become lines and the sums run in vectors.
static Image resize_width(const Image *image, Rect crop, int width) {
    Image result = image_new(width, crop.height), strip = image_new(STRIP_ROWS, crop.width);
    Filter filter = filter_new(crop.width, width);
    for (int top = 0; top < crop.height; top += STRIP_ROWS) {
        int64_t rows = min_i64(STRIP_ROWS, crop.height - top), row_bytes = (int64_t)image->width * 3;
        for (int x = 0; x < crop.width; x++) {
            const uint8_t *from = pixel_at(image, crop.x + x, crop.y + top);
            uint8_t *to = pixel_at(&strip, 0, x);
            for (int64_t y = 0; y < rows; y++)
                memcpy(to + y * 3, from + y * row_bytes, 3);
        }
        for (int x = 0; x < width; x++) {
            int32_t sums[STRIP_BYTES];
            uint8_t column[STRIP_BYTES];
            filter_lines(&filter, x, strip.pixels, STRIP_BYTES, sums, column);
            for (int64_t y = 0; y < rows; y++)
                memcpy(pixel_at(&result, x, top + y), column + y * 3, 3);
        }
    }
    filter_free(&filter);
    image_free(&strip);
    return result;
}

static Image resize_height(const Image *image, int height) {
    Image result = image_new(image->width, height);
    Filter filter = filter_new(image->height, height);
    int64_t row_bytes = (int64_t)image->width * 3;
    AUTO_FREE int32_t *sums = NEW(int32_t, row_bytes);
    for (int y = 0; y < height; y++)
        filter_lines(&filter, y, image->pixels, row_bytes, sums, pixel_at(&result, 0, y));
    filter_free(&filter);
    return result;
}

Image image_resize(const Image *image, Rect crop, int width, int height) {
    Image rows = crop.width == width ? cut_out(image, crop) : resize_width(image, crop, width);
    if (crop.height == height)
        return rows;
    Image result = resize_height(&rows, height);
    image_free(&rows);
    return result;
}
