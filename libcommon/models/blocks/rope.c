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

RopeGrid rope_picture(int64_t width_px, int64_t height_px) {
    return (RopeGrid){height_px / TOKEN_PX, width_px / TOKEN_PX, .down = {0, 1}, .across = {0, 0, 1}};
}

static void fill_axis(double theta, int64_t width, double position, float *pairs) {
    for (int64_t feature = 0; feature < width; feature += 2) {
        double angle = position * pow(theta, (double)-feature / (double)width);
        pairs[feature] = (float)cos(angle);
        pairs[feature + 1] = (float)sin(angle);
    }
}

float *rope_fill(const TransformerConfig *c, RopeGrid grid, int64_t batch, float *angles) {
    int64_t stride = batch * c->head_size;
    for (int64_t token = 0; token < grid.rows * grid.cols; token++, angles += stride) {
        int64_t row = token / grid.cols, col = token % grid.cols;
        float *pairs = angles;
        for (int axis = 0; axis < c->rope_axes; pairs += c->axis_widths[axis++]) {
            // Sines are slow, and most tokens share an axis's position with a neighbour.
            int64_t back = col && grid.across[axis] == 0 ? 1 : row && grid.down[axis] == 0 ? grid.cols : 0;
            if (back)
                memcpy(pairs, pairs - back * stride, (size_t)c->axis_widths[axis] * sizeof *pairs);
            else
                fill_axis(c->rope_theta, c->axis_widths[axis],
                          grid.origin[axis] + (double)row * grid.down[axis] + (double)col * grid.across[axis],
                          pairs);
        }
    }
    return angles;
}

TokenLayout rope_list_layout(const TransformerConfig *c, PassShape shape) {
    int64_t tokens =
        shape.text_tokens + image_tokens(shape.width_px, shape.height_px) + reference_rows(shape);
    return (TokenLayout){
        {{"positions", DTYPE_F32, .count = tokens * c->head_size},
         {pass_has_padding(c, shape) ? "key_counts" : NULL, DTYPE_I32, .count = shape.batch}}};
}

void rope_fill_layout(const TransformerConfig *c, PassShape shape, const int64_t *text_lengths,
                      double reference_spacing, const TokenLayout *layout) {
    RopeGrid text = {1, shape.text_tokens, .across = {0, 0, 0, 1}};
    bool ends_with_text = pass_ends_with_text(c, shape);
    float *angles = layout->inputs[0].data;
    if (!ends_with_text)
        angles = rope_fill(c, text, 1, angles);
    angles = rope_fill(c, rope_picture(shape.width_px, shape.height_px), 1, angles);
    const ReferenceSizes *references = &shape.references;
    for (int i = 0; i < references->count; i++) {
        RopeGrid grid = rope_picture(references->sizes[i].width_px, references->sizes[i].height_px);
        grid.origin[0] = reference_spacing * (i + 1);
        angles = rope_fill(c, grid, 1, angles);
    }
    if (!pass_has_padding(c, shape))
        return;
    RopeGrid padding = {.rows = 1, .cols = reference_rows(shape) - reference_tokens(references)};
    rope_fill(c, ends_with_text ? text : padding, 1, angles);
    int32_t *key_counts = layout->inputs[1].data;
    for (int64_t i = 0; i < shape.batch; i++)
        key_counts[i] =
            (int32_t)((ends_with_text ? text_lengths[i] : shape.text_tokens) +
                      image_tokens(shape.width_px, shape.height_px) + reference_tokens(references));
}
