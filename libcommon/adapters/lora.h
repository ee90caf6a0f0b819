// LoRA: y = x W^T + b + scale * x A^T B^T. B A is never formed. This is what DoRA reuses.
#pragma once

#include "adapters/adapter.h"

extern const PartSpec lora_a, lora_b;

// Declares the layers' parameters, and writes or adds scale * x A^T B^T to each one's columns of y.
void lora_add_terms(Adapter *adapter, Graph *g, const Linear *linear, AdapterLayer *layers, Tensor y,
                    bool accumulate);

// weight += (B A)[row]
void lora_merge_row(const AdapterValues *values, int64_t row, float *restrict weight);
