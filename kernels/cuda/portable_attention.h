// Attention that runs on every card: products and softmax kernels, over the chunks of attention_layout.
// It takes OP_ATTENTION and OP_ATTENTION_BACKWARD.
#pragma once

#include "kernels/cuda/kernels.h"

GpuLibraryOp portable_attention;
