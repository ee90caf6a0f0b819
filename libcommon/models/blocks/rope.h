// FLUX.1's rotary positions. An image token stands at (0, row, column), and every text token at the origin.
// An axis has w of a head's features, and turns its pair i by position * 10000^(-2i / w).
#pragma once

#include "models/transformer.h"

int64_t rope_count(const TransformerConfig *config, PassShape shape);
// Fills that many floats, as [text and image tokens, head size]: each pair's cosine and sine.
void rope_fill(const TransformerConfig *config, PassShape shape, void *positions);
