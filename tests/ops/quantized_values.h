// The values of the products with a quantized matrix, which depend on each other.
#pragma once

#include "tests/ops/cases.h"

// Turns the drawn operands of an OP_QUANTIZED_GEMM or an OP_INT8_GEMM into valid ones, whose outputs are
// near 1.
void quantized_values_settle(const Case *c, const OpCall *call);
