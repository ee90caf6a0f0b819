// The autoencoder's layers on an image that is held as strips of rows. Each strip is a buffer of its own, so
// a layer's output takes the place of its input as the strips go by. The result is that of the whole image:
// a norm joins the moments of all strips, and a convolution reads its neighbours' border rows. The strips
// depend on the image's size alone.
#pragma once

#include "engine/graph/graph.h"

enum { MOST_IMAGE_STRIPS = 128 };

typedef struct {
    Graph *g;
    int64_t height, width, channels;
    int64_t strip_pixels; // what a strip should hold
    int64_t strip_rows;   // of each but the last
    int count;
    Tensor strips[MOST_IMAGE_STRIPS];
} StripImage;

// From a tensor [height * width, channels].
StripImage strips_split(Graph *g, Tensor whole, int64_t height, int64_t width, int64_t strip_pixels);

// The first image row of a strip; for `count`, the height.
int64_t strips_first_row(const StripImage *x, int strip);

// A norm of one image, which is applied to rows as they are read.
typedef struct {
    GroupNormParams params; // with no groups, it is an RMSNorm of each pixel's channels
    Tensor weight, bias, moments;
} StripNorm;

// A group norm. It and the convolutions take NAME.weight and NAME.bias.
StripNorm strips_measure(const StripImage *x, const char *name, GroupNormParams params);
// An RMSNorm of each pixel's channels, with NAME.gamma.
StripNorm strips_channel_norm(const StripImage *x, const char *name, bool silu);
// Rows [first, end) as one tensor. `norm` may be NULL.
Tensor strips_read(const StripImage *x, const StripNorm *norm, int64_t first, int64_t end);
// The same rows of the image at twice its size.
Tensor strips_read_doubled(const StripImage *x, const StripNorm *norm, int64_t first, int64_t end);

typedef enum {
    RESIZE_NONE,
    RESIZE_HALVE,  // stride 2, with zeros on the right and at the bottom only
    RESIZE_DOUBLE, // each pixel is first repeated 2 x 2 times
} Resize;

// A 3 x 3 convolution, whose weight is stored as [channels, x's channels, 3, 3].
typedef struct {
    const char *name;
    int64_t channels;
    Resize resize;
    const StripNorm *norm;    // of the input, or NULL
    const StripImage *addend; // to the output, or NULL
    Tensor weight, bias;      // for a convolution without a name
    // With these, `shortcut` receives a linear layer of the input, in the same pass over it.
    const char *shortcut_name;
    StripImage *shortcut;
} StripConv;

StripImage strips_convolve(const StripImage *x, StripConv conv);
