#include "models/blocks/rope.h"

#include "base/memory.h"

#include <math.h>

int64_t rope_count(const TransformerConfig *c, PassShape shape) {
    return (shape.text_tokens + image_tokens(shape.width_px, shape.height_px)) * c->head_size;
}

void rope_fill(const TransformerConfig *c, PassShape shape, void *positions) {
    int64_t rows = shape.height_px / TOKEN_PX, cols = shape.width_px / TOKEN_PX;
    float *angles = positions;
    for (int axis = 0; axis < ROPE_AXES; axis++) {
        int64_t width = c->axis_widths[axis];
        // [position, width]: the cosine and sine for each pair of this axis.
        AUTO_FREE float *table = NEW(float, max_i64(rows, cols) * width);
        for (int64_t i = 0; i < max_i64(rows, cols) * width; i += 2) {
            int64_t position = i / width, feature = i % width;
            double angle = (double)position * pow(10000, (double)-feature / (double)width);
            table[i] = (float)cos(angle);
            table[i + 1] = (float)sin(angle);
        }
        for (int64_t token = 0; token < shape.text_tokens + rows * cols; token++) {
            int64_t patch = max_i64(token - shape.text_tokens, 0),
                    at[ROPE_AXES] = {0, patch / cols, patch % cols};
            memcpy(angles + token * c->head_size, table + at[axis] * width, (size_t)width * sizeof(float));
        }
        angles += width;
    }
}
