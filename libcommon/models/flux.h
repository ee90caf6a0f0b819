// The FLUX.1 transformer, as two graphs. A quarter of its weights only turn (sigma, guidance, pooled text)
// into shifts, scales and gates; they are a graph of their own, which runs ahead for many samples at once.
// models/flux_inputs.h prepares the inputs.
#pragma once

#include "engine/graph.h"
#include "models/flux_config.h"

typedef struct {
    int64_t batch, text_tokens, image_tokens;
} FluxShape;

// The values that the modulation graph gives for one sample.
int64_t flux_modulation_width(const FluxConfig *config);

// Inputs: "sigma" and, if the model has it, "guidance" (sinusoids, [samples, 256]); "pooled" [samples, P].
// Returns fp32 [samples, modulation width].
Tensor flux_modulation(Graph *g, const FluxConfig *config, int64_t samples);

// Inputs: "latents" [image tokens * batch, token width], "text" [text tokens * batch, D], "modulation"
// [batch, modulation width], "angles" [all tokens, head size]. Returns the velocity: fp32, shaped as latents.
Tensor flux_transformer(Graph *g, const FluxConfig *config, FluxShape shape);
