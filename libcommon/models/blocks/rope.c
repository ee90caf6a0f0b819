#include "models/blocks/rope.h"

#include "base/memory.h"

#include <math.h>

bool rope_read_config(const JsonFile *file, const char *key, TransformerConfig *c, Error *error) {
    int axes = c->rope_axes;
    if (!json_file_ints(file, key, JSON_OPTIONAL, 0, 512, c->axis_widths, c->rope_axes, &axes, error) ||
        !json_file_double(file, "rope_theta", JSON_OPTIONAL, 1, 1e9, &c->rope_theta, error))
        return false;
    int64_t sum = 0, odd = 0;
    for (int axis = 0; axis < axes; axis++) {
        sum += c->axis_widths[axis];
        odd |= c->axis_widths[axis] % 2;
    }
    return (axes == c->rope_axes && sum == c->head_size && !odd) ||
           fail(error,
                "%s: %s must be %d even numbers that add up to a head's size; restore the model's own config",
                file->path, key, c->rope_axes);
}

RopeTable rope_table(const TransformerConfig *c, int64_t positions) {
    RopeTable table = {c, NEW(float, (positions * c->head_size))};
    float *pair = table.rows;
    for (int axis = 0; axis < c->rope_axes; axis++) {
        int64_t width = c->axis_widths[axis];
        for (int64_t feature = 0; feature < width; feature += 2, pair += 2) {
            double frequency = pow(c->rope_theta, (double)-feature / (double)width);
            for (int64_t position = 0; position < positions; position++) {
                pair[position * c->head_size] = (float)cos((double)position * frequency);
                pair[position * c->head_size + 1] = (float)sin((double)position * frequency);
            }
        }
    }
    return table;
}

void rope_angles(const RopeTable *table, const int64_t position[MAX_ROPE_AXES], float *angles) {
    const TransformerConfig *c = table->config;
    for (int64_t axis = 0, first = 0; axis < c->rope_axes; first += c->axis_widths[axis++])
        memcpy(angles + first, table->rows + position[axis] * c->head_size + first,
               (size_t)c->axis_widths[axis] * sizeof(float));
}

TokenLayout rope_list_layout(const TransformerConfig *c, PassShape shape) {
    int64_t tokens = shape.text_tokens + image_tokens(shape.width_px, shape.height_px);
    return (TokenLayout){{{"positions", DTYPE_F32, .count = tokens * c->head_size}}};
}

void rope_fill_layout(const TransformerConfig *c, PassShape shape, const int64_t *text_lengths,
                      const TokenLayout *layout) {
    (void)text_lengths;
    int64_t rows = shape.height_px / TOKEN_PX, cols = shape.width_px / TOKEN_PX;
    RopeTable table = rope_table(c, max_i64(max_i64(rows, cols), shape.text_tokens));
    float *angles = layout->inputs->data;
    for (int64_t token = 0; token < shape.text_tokens; token++, angles += c->head_size)
        rope_angles(&table, (int64_t[]){0, 0, 0, token}, angles);
    for (int64_t patch = 0; patch < rows * cols; patch++, angles += c->head_size)
        rope_angles(&table, (int64_t[]){0, patch / cols, patch % cols, 0}, angles);
    free(table.rows);
}
