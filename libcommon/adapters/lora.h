// LoRA: y = x W^T + b + scale * x A^T B^T. B A is never formed. This is what DoRA reuses.
#pragma once

#include "adapters/adapter.h"

extern const PartSpec lora_a, lora_b;

// Declares the layers' parameters.
Lora lora_declare(Adapter *adapter, Graph *g, const Linear *linear, AdapterLayer *layers);

// weight += (B A)[row]
void lora_merge_row(const AdapterValues *values, int64_t row, float *restrict weight);
