// OP_ADAMW8's codebooks in closed form, so that three comparisons and a product find the nearest code.
//
// The magnitudes lie on eight levels. Level l below 7 has the midpoints of n = cells << l equal cells of
// [0.1, 1] * 10^(l - 6), numbered from n to 2 n - 1. Level 7 has 1 alone, numbered cells << 7. Zero is
// numbered cells - 1. The first moment's code is SIGNED_ZERO_CODE plus or minus the number, and has no -1.
// The second moment's is the number minus 1.
#pragma once

enum { SIGNED_CELLS = 1, UNSIGNED_CELLS = 2, SIGNED_ZERO_CODE = 127, CODE_LEVELS = 8 };

typedef struct {
    float least[CODE_LEVELS];                        // a smaller magnitude is nearer to a lower level
    float slope[CODE_LEVELS], offset[CODE_LEVELS];   // magnitude = number * slope + offset
    float density[CODE_LEVELS], origin[CODE_LEVELS]; // number = floor(magnitude * density + origin)
} Codebook;

#define CODE_LEAST(n, unit) (float)((unit) * (0.1 + 0.18 / (n)))
#define CODE_SLOPE(n, unit) (float)((unit) * (0.9 / (n)))
#define CODE_OFFSET(n, unit) (float)((unit) * (0.45 / (n) + -0.8))
#define CODE_DENSITY(n, unit) (float)((n) / (0.9 * (unit)))
#define CODE_ORIGIN(n, unit) (float)(8.0 / 9 * (n))
#define CODE_MIDDLE(F, cells)                                                                \
    F(2 * (cells), 1e-5), F(4 * (cells), 1e-4), F(8 * (cells), 1e-3), F(16 * (cells), 1e-2), \
        F(32 * (cells), 1e-1), F(64 * (cells), 1)
#define CODE_COLUMN(F, cells, last) \
    { F(cells, 1e-6), CODE_MIDDLE(F, cells), last }
#define CODEBOOK(cells)                                                                         \
    {                                                                                           \
        {(float)(0.5e-6 * (0.1 + 0.45 / (cells))), CODE_MIDDLE(CODE_LEAST, cells),              \
         (float)(1 - 0.225 / (64 * (cells)))},                                                  \
            CODE_COLUMN(CODE_SLOPE, cells, 0), CODE_COLUMN(CODE_OFFSET, cells, 1),              \
            CODE_COLUMN(CODE_DENSITY, cells, 0), CODE_COLUMN(CODE_ORIGIN, cells, 128 * (cells)) \
    }

// Indexed by cells - 1.
#ifdef __CUDACC__
__device__
#endif
    static const Codebook codebooks[] = {CODEBOOK(SIGNED_CELLS), CODEBOOK(UNSIGNED_CELLS)};
