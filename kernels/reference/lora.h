// The definitions of the LoRA ops, and of a product's low-rank term.
#pragma once

#include "kernels/ops.h"

void reference_lora_down(const OpCall *call);
void reference_lora_up_backward(const OpCall *call);
void reference_lora_down_backward(const OpCall *call);
// What the term adds to one element of a product's output; 0 if it has none.
double reference_term(const OpCall *call, int64_t row, int64_t col);
// What dropout multiplies one element by; 1 if there are no keys.
double reference_dropout_factor(const Matrix *keys, DropoutParams params, int64_t row, int64_t col);
