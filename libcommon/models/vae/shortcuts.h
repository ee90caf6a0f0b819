// The shortcuts around the levels of Qwen-Image 2.1's VAE. They have no weights, and were made for video:
// `frames` is 2 where the level would halve or double time too, and otherwise 1.
#pragma once

#include "models/vae/strips.h"

// Half of x's size. The values of each 2 x 2 block are put in the order (channel, frame, row, column), and
// equal groups of them are averaged into `channels`. Of two frames, the first is zeros.
StripImage shortcut_down(const StripImage *x, int64_t channels, int frames);

// Adds x at twice its size to y. Its channels are repeated and read in that order, and the last frame is
// kept. y has as many channels as x, or half as many.
void shortcut_add_up(const StripImage *x, int frames, StripImage *y);
