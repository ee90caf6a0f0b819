// The inner loops, which are compiled once for each instruction level from the sources in simd/. The rest of
// the back end divides work among threads and caches, and is the same at every level.
#pragma once

#include "kernels/cpu/prefetch.h"
#include "kernels/quantized.h"

// Widths of fp32 scratch are multiples of this, which is the widest vector and a cache line.
enum { LINE_FLOATS = 16 };
enum { MOST_SUMMED_COLS = 4096 };

enum { PRODUCT_ROWS = 6 }; // of the floating register tile, at every level

// c = a b, or c += a b. Each element is summed from zero, in the order of the depth, whatever its position.
typedef struct {
    int64_t rows, cols, depth; // whole cache lines of c are written
    const float *a;
    int64_t a_row_step, a_depth_step;
    const float *b; // in panels of Kernels.panel_cols
    float *c;
    int64_t c_stride;
    bool add;
    const Prefetch *prefetch; // may be NULL
} Product;

// OP_INT8_GEMM quantizes a row of x in blocks of this many elements, each with its own scale.
enum { INT8_BLOCK = WIDEST_ROTATION };
enum { INT8_ROWS = 12 }; // whole register tiles, at every level

typedef struct {
    float scale;
    int32_t offset; // cancels the 128 that is added to make the weights unsigned
} Int8Block;

// The scales and the rotation on one side of a matrix in QUANT_ROTATED.
typedef struct {
    const float *scales;
    int rotation;
} Int8Side;

// c = x weights, or c += x weights, for a multiple of INT8_ROWS rows.
typedef struct {
    int64_t rows, cols, depth;
    const uint8_t *x;
    const Int8Block *blocks;
    int64_t x_stride, blocks_stride;
    const uint8_t *weights; // packed, and aligned to a cache line
    float *c;
    int64_t c_stride;
    bool add;
} Int8Product;

typedef struct {
    int largest_x; // the largest rounded |x| with which no sum saturates
    void (*multiply)(const Int8Product *product);
} Int8Tile;

// A part of an op's first output, or of its first input where the op reduces.
typedef struct {
    int64_t first_row, end_row, first_col, end_col;
} Block;

// A row of softmax, seen a block of keys at a time.
typedef struct {
    float reference; // one of the scores so far, and not far below the largest
    float total;     // of exp(score - reference); 0 before the first block
} RunningSoftmax;

// A GEMM micro-kernel (the register tile), with the functions that pack its operands. It takes the depth a
// 32-bit word at a time: one fp32, or two bf16. A Product's depth, steps and panels count words, and an odd
// depth ends in a zero.
typedef struct {
    DType type;
    void (*multiply)(const Product *product);
    // Both write a [depth, cols] matrix as panels of `panel_cols` columns, one after the other, with zeros up
    // to a whole line. The last panel may be narrower. `pack_transposed` is given [cols, depth], and for bf16
    // only what multiplier_takes_rows allows.
    void (*pack)(float *to, const Matrix *from, int64_t panel_cols);
    void (*pack_transposed)(float *to, const Matrix *from, int64_t panel_cols);
    void (*convert)(const Matrix *to, const Matrix *from); // a copy to rows of words
} Multiplier;

typedef struct {
    const char *name;
    int64_t panel_cols;
    Multiplier floats; // its `convert` writes any type

    // out = alpha * sums + bias (+ out, with `accumulate`). `bias` may be absent.
    void (*finish)(const Matrix *out, const Matrix *sums, float alpha, const Matrix *bias, bool accumulate);
    // The dot product of the first row of each.
    float (*dot)(const Matrix *a, const Matrix *b);

    // As kernels/quantized.h describes them.
    void (*quantize)(QuantFormat format, const Matrix *values, const Matrix *codes);
    void (*dequantize)(const QuantizedPart *part, const Matrix *values);
    void (*add_column_squares)(const Matrix *values, float *sums);
    void (*rotate_and_quantize)(const Matrix *values, const float *column_scales, float *scratch,
                                const Matrix *codes);

    Int8Tile int8_tile;
    // Scales, rotates and rounds one row.
    void (*round_to_int8)(const Matrix *x, int64_t row, const Int8Side *side, int largest_x, uint8_t *codes,
                          Int8Block *blocks);
    // As `pack` and `pack_transposed`, for bytes.
    void (*pack_int8)(uint8_t *to, const Matrix *from);
    void (*pack_int8_transposed)(uint8_t *to, const Matrix *from);
    // Rotates and scales fp32 rows in place.
    void (*rotate_back)(const Matrix *sums, const Int8Side *side);

    // Turns scale * scores + bias into weights relative to the state's reference. When that moves, it
    // rescales `sums`, the row of the output, to match. `bias` may be NULL.
    void (*softmax_step)(const float *scores, float *weights, int64_t count, float scale, const float *bias,
                         RunningSoftmax *state, float *sums, int64_t sum_count);
    // Turns products into probabilities, and the probabilities' gradient into that of the scores.
    void (*softmax_backward)(float *scores, float *gradient, int64_t count, float scale, float log_sum_exp,
                             float expected);

    // Each column's mean, and its sum of squared deviations.
    void (*column_moments)(const Matrix *x, float *means, float *squares);
    // out (+)= the sum of x * factor? over rows first, first + step, ..., of at most MOST_SUMMED_COLS
    // columns.
    void (*sum_rows)(const Matrix *out, const Matrix *x, const Matrix *factor, int64_t first, int64_t step,
                     bool accumulate);
    // Some rows' part of OP_QK_WEIGHT_BACKWARD's outputs, one after the other.
    void (*qk_weight_sums)(const OpCall *call, int64_t first_row, int64_t end_row, float *sums);

    // Adds the squares of one row to `column_sums`, and returns their sum. Here and in the next two, the
    // floats go on to a whole line.
    float (*add_squares)(const Matrix *x, int64_t row, float *column_sums);
    // One row of OP_ADAFACTOR's update is the gradient times both factors. The first returns the sum of
    // their squares; the second subtracts them from the decayed weights.
    float (*adafactor_squares)(const OpCall *call, int64_t row, float row_factor,
                               const float *column_factors);
    void (*adafactor_move)(const OpCall *call, int64_t row, float row_factor, const float *column_factors);
    // One block of OP_PRODIGY_ESTIMATE, which gives its part of the two sums.
    void (*prodigy_sums)(const OpCall *call, Block block, double *sums);

    // The ops that need no more than a loop. OP_GROUP_NORM's last pass finds each channel's mean, and then
    // its inverse deviation, in the workspace.
    void (*blocks[OP_COUNT])(const OpCall *call, Block block);
} Kernels;

extern const Kernels baseline_kernels;
#ifdef __x86_64__
extern const Kernels avx2_kernels, avx512_kernels;
extern const Int8Tile vnni_tile; // for avx512_kernels
#endif

static inline Matrix matrix_of_floats(float *data, int64_t rows, int64_t cols, int64_t stride) {
    return (Matrix){data, DTYPE_F32, rows, cols, stride};
}
