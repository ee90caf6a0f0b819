// diffusers' AutoencoderKLQwenImage and AutoencoderKLQwenImage21, with the inputs and outputs of vae.h. Both
// were designed for video. On one frame their convolutions are 2D, and the layers along time are unused.
#pragma once

#include "engine/graph/graph.h"
#include "models/vae/config.h"

void qwen_image_vae_build_encoder(Graph *g, const VaeConfig *config, int64_t height, int64_t width);
void qwen_image_vae_build_decoder(Graph *g, const VaeConfig *config, int64_t height, int64_t width);
