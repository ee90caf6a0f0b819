#include "dataset/samples/reference_cuts.h"

#include "base/memory.h"
#include "dataset/files/image_probe.h"
#include "models/latent_grid.h"

#include <math.h>

// The limits of diffusers' editing pipelines, in tokens.
enum { SHORTEST_SIDE = 64 / TOKEN_PX, LARGEST_AREA = 1024 / TOKEN_PX * (1024 / TOKEN_PX) };

double reference_skew(const Sample *sample, const Sample *reference) {
    double a = (double)sample->width * reference->height, b = (double)sample->height * reference->width;
    return fmax(a, b) / fmin(a, b) - 1;
}

bool reference_is_aligned(const Sample *sample, const Sample *reference) {
    return reference_skew(sample, reference) <= 0.02 ||
           images_have_one_shape(&(FileFacts){.width = sample->width, .height = sample->height},
                                 &(FileFacts){.width = reference->width, .height = reference->height});
}

Rect reference_whole_size(int width, int height) {
    double longer = fmax(width, height) / TOKEN_PX, shorter = fmin(width, height) / TOKEN_PX;
    double scale = fmax(fmin(1, sqrt(LARGEST_AREA / (longer * shorter))), SHORTEST_SIDE / shorter);
    int64_t across = llround(shorter * scale), along = llround(longer * scale);
    if (across * along > LARGEST_AREA) {
        across = max_i64((int64_t)(shorter * scale), SHORTEST_SIDE);
        along = min_i64(llround((double)across * longer / shorter), LARGEST_AREA / across);
    }
    return (Rect){.width = (int)(width >= height ? along : across) * TOKEN_PX,
                  .height = (int)(width >= height ? across : along) * TOKEN_PX};
}

static int rescale(int64_t value, int64_t from, int64_t to) {
    return (int)((value * to + from / 2) / from);
}

Rect variant_crop_in(const Sample *sample, int variant, int width, int height) {
    const SampleVariant *cut = &sample->variants[variant];
    Rect crop = {(int)min_i64(rescale(cut->x, sample->width, width), width - 1),
                 (int)min_i64(rescale(cut->y, sample->height, height), height - 1), 0, 0};
    crop.width = (int)max_i64(1, rescale(cut->x + cut->width, sample->width, width) - crop.x);
    crop.height = (int)max_i64(1, rescale(cut->y + cut->height, sample->height, height) - crop.y);
    return crop;
}
