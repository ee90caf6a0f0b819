// Margins: spare columns after an activation's rows, and spare columns and rows around a frozen weight. A GPU
// copies a product's low-rank term there, and computes it as more depth of the same product (kernels/ops.h).
#pragma once

#include "engine/graph/graph.h"

// Widens the margins of the operands of a product with a low-rank term, if that pays and both can have one.
void margins_request(Graph *g, const Op *product);
// The margin that such a product may use, or 0.
int margins_granted(const Graph *g, const Op *product);
