// Vectors of four floats: SSE2 on x86-64, and whatever the compiler makes of them elsewhere.
#define LEVEL_NAME "baseline"
#define LEVEL_KERNELS baseline_kernels
#define LANES 4
#define TILE_VECTORS 2
#include "kernels/cpu/simd/level.h"
