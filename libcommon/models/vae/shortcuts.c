#include "models/vae/shortcuts.h"

#include "base/memory.h"
#include "engine/graph/layers.h"

#include <assert.h>
#include <inttypes.h>

enum { INPUTS, OUTPUTS, FRAMES, WIDTH }; // a Constant's sizes
enum { CORNERS = 2 * 2, KERNEL_SIDE = 3 };

// Of a channel's value in the last frame, in the order (channel, frame, row, column).
static int64_t place(const int64_t *sizes, int64_t channel, int64_t corner) {
    return ((channel + 1) * sizes[FRAMES] - 1) * CORNERS + corner;
}

static float averaging_kernel(const int64_t *sizes, int64_t output, int64_t col) {
    int64_t tap = col / sizes[INPUTS], dy = tap / KERNEL_SIDE, dx = tap % KERNEL_SIDE;
    int64_t group = sizes[INPUTS] * sizes[FRAMES] * CORNERS / sizes[OUTPUTS];
    bool counts = dy < 2 && dx < 2 && place(sizes, col % sizes[INPUTS], 2 * dy + dx) / group == output;
    return counts ? 1 / (float)group : 0;
}

static float zero(const int64_t *sizes, int64_t row, int64_t col) {
    (void)sizes, (void)row, (void)col;
    return 0;
}

StripImage shortcut_down(const StripImage *x, int64_t channels, int frames) {
    Graph *g = x->g;
    Constant kernel = {averaging_kernel, {x->channels, channels, frames}};
    StripConv conv = {.channels = channels, .resize = RESIZE_HALVE};
    conv.weight = graph_constant(g, "avg_shortcut", graph_type(g), channels, CONV_TAPS * x->channels, kernel);
    conv.bias =
        graph_constant(g, "avg_shortcut.bias", graph_type(g), 1, channels, (Constant){.element = zero});
    return strips_convolve(x, conv);
}

// The input channel that one corner of an output channel repeats. The two columns have the same.
static int64_t repeated_channel(const int64_t *sizes, int64_t output, int64_t dy) {
    return place(sizes, output, 2 * dy) / (sizes[OUTPUTS] * sizes[FRAMES] * CORNERS / sizes[INPUTS]);
}

static float selection(const int64_t *sizes, int64_t output, int64_t input) {
    return repeated_channel(sizes, output, 0) == input || repeated_channel(sizes, output, 1) == input ? 1 : 0;
}

// Over two rows of pixels: the upper takes the even channels, and the lower the odd ones.
static float row_mask(const int64_t *sizes, int64_t pixel, int64_t input) {
    return pixel / sizes[WIDTH] == input % 2 ? 1 : 0;
}

void shortcut_add_up(const StripImage *x, int frames, StripImage *y) {
    assert(x->channels == y->channels || x->channels == 2 * y->channels);
    Graph *g = x->g;
    Constant constant = {selection, {x->channels, y->channels, frames, y->width}};
    Tensor select = graph_constant(g, "avg_shortcut", graph_type(g), y->channels, x->channels, constant);
    Tensor mask = NO_TENSOR;
    if (repeated_channel(constant.sizes, 0, 1) != repeated_channel(constant.sizes, 0, 0)) {
        AUTO_FREE char *name = string_format("avg_shortcut.mask.%" PRId64, y->width);
        constant.element = row_mask;
        mask = graph_constant(g, name, DTYPE_F32, 2 * y->width, x->channels, constant);
    }
    for (int i = 0; i < y->count; i++) {
        int64_t first = strips_first_row(y, i), top = first / 2 * 2;
        Tensor h = strips_read_doubled(x, NULL, top, round_up(strips_first_row(y, i + 1), 2));
        if (mask.buffer)
            h = graph_scale_and_shift(g, h, mask, NO_TENSOR, NO_TENSOR);
        h = tensor_rows(h, (first - top) * y->width, y->strips[i].rows);
        y->strips[i] = graph_add(g, y->strips[i], graph_times_weight(g, h, select, NO_TENSOR, NO_TENSOR));
    }
}
