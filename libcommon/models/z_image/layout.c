// Where Z-Image's tokens are. With L the length of a sample's extended text, the text is at (1..L, 0, 0), a
// patch at (L + 1, row, column), and the image's padding at the origin. So each sample has its own positions.
#include "base/memory.h"
#include "engine/graph/layers.h"
#include "models/blocks/rope.h"
#include "models/z_image/z_image.h"

// The masks are gathered on the device, from a row of zeros and a row of ones.
enum { POSITIONS, KEY_COUNTS, MASK_INDICES, MASK_ROWS };

static int64_t extended(int64_t tokens) {
    return round_up(tokens, Z_IMAGE_TOKEN_MULTIPLE);
}

static int64_t extended_image(PassShape shape) {
    return extended(image_tokens(shape.width_px, shape.height_px));
}

TokenLayout z_image_list_layout(const TransformerConfig *c, PassShape shape) {
    int64_t rows = (extended_image(shape) + shape.text_tokens) * shape.batch;
    return (TokenLayout){
        {[POSITIONS] = {"positions", DTYPE_F32, .count = rows * c->head_size},
         [KEY_COUNTS] = {"key_counts", DTYPE_I32, .count = 2 * shape.batch},
         [MASK_INDICES] = {"mask_indices", DTYPE_I32, .count = 2 * shape.text_tokens * shape.batch},
         [MASK_ROWS] = {"mask_rows", DTYPE_F32, .count = 2 * c->width}}};
}

ZImageLayout z_image_layout_inputs(Graph *g, const TransformerConfig *c, PassShape shape) {
    TokenLayout layout = z_image_list_layout(c, shape);
    int64_t text_rows = shape.text_tokens * shape.batch;
    Tensor angles = token_layout_input(g, &layout.inputs[POSITIONS], c->head_size);
    Tensor counts = token_layout_input(g, &layout.inputs[KEY_COUNTS], 1);
    Tensor indices = token_layout_input(g, &layout.inputs[MASK_INDICES], 1);
    Tensor masks = graph_gather(g, token_layout_input(g, &layout.inputs[MASK_ROWS], c->width), indices);
    return (ZImageLayout){extended_image(shape) * shape.batch,
                          text_rows,
                          angles,
                          tensor_rows(counts, 0, shape.batch),
                          tensor_rows(counts, shape.batch, shape.batch),
                          tensor_rows(masks, 0, text_rows),
                          tensor_rows(masks, text_rows, text_rows)};
}

static void fill_angles(const TransformerConfig *c, PassShape shape, const int64_t *text_lengths,
                        float *angles) {
    RopeGrid image = rope_picture(shape.width_px, shape.height_px);
    RopeGrid padding = {.rows = 1, .cols = extended_image(shape) - image.rows * image.cols};
    RopeGrid text = {1, shape.text_tokens, .origin = {1}, .across = {1}};
    for (int64_t sample = 0; sample < shape.batch; sample++) {
        image.origin[0] = (double)extended(text_lengths[sample]) + 1;
        float *next = rope_fill(c, image, shape.batch, angles + sample * c->head_size);
        rope_fill(c, text, shape.batch, rope_fill(c, padding, shape.batch, next));
    }
}

void z_image_fill_layout(const TransformerConfig *c, PassShape shape, const int64_t *text_lengths,
                         const TokenLayout *layout) {
    fill_angles(c, shape, text_lengths, layout->inputs[POSITIONS].data);
    int32_t *counts = layout->inputs[KEY_COUNTS].data, *indices = layout->inputs[MASK_INDICES].data;
    for (int64_t sample = 0; sample < shape.batch; sample++) {
        counts[sample] = (int32_t)extended(text_lengths[sample]);
        counts[shape.batch + sample] = (int32_t)extended_image(shape) + counts[sample];
    }
    for (int64_t row = 0, rows = shape.text_tokens * shape.batch; row < rows; row++) {
        indices[row] = row / shape.batch < text_lengths[row % shape.batch];
        indices[rows + row] = !indices[row];
    }
    float *mask_rows = layout->inputs[MASK_ROWS].data;
    for (int64_t i = 0; i < 2 * c->width; i++)
        mask_rows[i] = i >= c->width;
}
