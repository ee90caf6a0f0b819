#include "models/flux_inputs.h"

#include "base/memory.h"

#include <math.h>
#include <string.h>

static const double LONGEST_PERIOD = 10000;

void flux_sinusoid(float value, float *sinusoid) {
    // Angles reach thousands of radians, so they are rounded to fp32 at the same points as in diffusers.
    enum { HALF = FLUX_SINUSOID_WIDTH / 2 };
    for (int i = 0; i < HALF; i++) {
        float exponent = (float)-log(LONGEST_PERIOD) * (float)i / HALF;
        double angle = value * 1000 * (float)exp((double)exponent);
        sinusoid[i] = (float)cos(angle);
        sinusoid[HALF + i] = (float)sin(angle);
    }
}

static void axis_angles(int64_t position, int64_t width, float *angles) {
    for (int64_t i = 0; i < width; i += 2) {
        double angle = (double)position * pow(LONGEST_PERIOD, (double)-i / (double)width);
        angles[i] = (float)cos(angle);
        angles[i + 1] = (float)sin(angle);
    }
}

void flux_angles(const FluxConfig *config, int64_t text_tokens, int64_t width_px, int64_t height_px,
                 float *angles) {
    int64_t rows = height_px / FLUX_TOKEN_PX, cols = width_px / FLUX_TOKEN_PX;
    for (int64_t axis = 0; axis < FLUX_AXES; axis++) {
        int64_t width = config->axis_widths[axis], positions = max_i64(rows, cols);
        float *table = NEW(float, positions *width);
        for (int64_t position = 0; position < positions; position++)
            axis_angles(position, width, table + position * width);
        for (int64_t token = 0; token < text_tokens + rows * cols; token++) {
            // Text tokens all stand at the origin.
            int64_t patch = max_i64(token - text_tokens, 0);
            int64_t position[FLUX_AXES] = {0, patch / cols, patch % cols};
            memcpy(angles + token * config->head_size, table + position[axis] * width,
                   (size_t)width * sizeof(float));
        }
        angles += width;
        free(table);
    }
}

static int64_t token_index(LatentLayout l, int64_t channel, int64_t y, int64_t x) {
    int64_t token = y / FLUX_PATCH * (l.width_px / FLUX_TOKEN_PX) + x / FLUX_PATCH;
    int64_t feature = (channel * FLUX_PATCH + y % FLUX_PATCH) * FLUX_PATCH + x % FLUX_PATCH;
    return (token * l.batch + l.sample) * l.channels * FLUX_PATCH * FLUX_PATCH + feature;
}

void flux_pack(LatentLayout layout, const float *latent, float *tokens) {
    for (int64_t channel = 0; channel < layout.channels; channel++)
        for (int64_t y = 0; y < layout.height_px / LATENT_PX; y++)
            for (int64_t x = 0; x < layout.width_px / LATENT_PX; x++)
                tokens[token_index(layout, channel, y, x)] = *latent++;
}

void flux_unpack(LatentLayout layout, const float *tokens, float *latent) {
    for (int64_t channel = 0; channel < layout.channels; channel++)
        for (int64_t y = 0; y < layout.height_px / LATENT_PX; y++)
            for (int64_t x = 0; x < layout.width_px / LATENT_PX; x++)
                *latent++ = tokens[token_index(layout, channel, y, x)];
}
