#include "safetensors/nvfp4.h"

#include "base/memory.h"

#include <inttypes.h>

// The block scales are in cuBLAS's layout: tiles of 128 rows by 4 blocks, in row-major order and padded to
// whole tiles. Within a tile the rows come in the order 0, 32, 64, 96, 1, 33, ...
enum {
    BLOCK_COLS = 16,
    TILE_ROWS = 128,
    TILE_BLOCKS = 4,
    TILE_COLS = TILE_BLOCKS * BLOCK_COLS,
    TILE_BYTES = TILE_ROWS * TILE_BLOCKS,
    ROW_STEP = 32,
};

// A row is widened in pieces of this size. If it is one piece, a tile is read once for all its rows.
enum { PIECE_COLS = 16384 };

bool nvfp4_view(TensorInfo *matrix, const TensorInfo *block_scales, Error *error) {
    if (strcmp(matrix->stored_type, "U8") != 0 || matrix->rank != 2 || !matrix->count ||
        matrix->shape[1] % (BLOCK_COLS / 2))
        return fail(error,
                    "%s: NVFP4 tensor %.200s is %s of %.40s, not a matrix of U8 with rows of whole 8-byte "
                    "blocks; download it again, or use the bf16 file",
                    matrix->path, matrix->name, format_shape(matrix->rank, matrix->shape).text,
                    matrix->stored_type);
    int64_t rows = round_up(matrix->shape[0], TILE_ROWS);
    int64_t blocks = round_up(2 * matrix->shape[1] / BLOCK_COLS, TILE_BLOCKS);
    // ComfyUI goes by their number alone, and takes bytes for E4M3.
    if ((block_scales->fp8 != FP8_E4M3 && strcmp(block_scales->stored_type, "U8") != 0) ||
        block_scales->count != rows * blocks)
        return fail(error,
                    "%s: tensor %.200s is %s of %.40s, but its NVFP4 weight needs [%" PRId64 ", %" PRId64
                    "] of F8_E4M3; download it again, or use the bf16 file",
                    block_scales->path, block_scales->name,
                    format_shape(block_scales->rank, block_scales->shape).text, block_scales->stored_type,
                    rows, blocks);
    matrix->stored_type = "NVFP4";
    matrix->type = DTYPE_BF16;
    matrix->shape[1] *= 2;
    matrix->count *= 2;
    matrix->block_scales = (BlockScales){.path = block_scales->path,
                                         .fd = block_scales->fd,
                                         .offset = block_scales->offset,
                                         .bytes = block_scales->bytes};
    return true;
}

TensorInfo nvfp4_block_scales(const TensorInfo *matrix) {
    const BlockScales *scales = &matrix->block_scales;
    return (TensorInfo){
        .path = scales->path, .fd = scales->fd, .offset = scales->offset, .bytes = scales->bytes};
}

// `tiles` start at the first of these columns, and `row` counts within them.
static void widen(const uint8_t *codes, const uint8_t *tiles, int64_t row, float tensor_scale, float *values,
                  int64_t cols) {
    static const float e2m1[16] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6, -0.0f, -0.5f, -1, -1.5f, -2, -3, -4, -6};
    const float *e4m3 = fp8_values(FP8_E4M3);
    const uint8_t *scales = tiles + (row % ROW_STEP * (TILE_ROWS / ROW_STEP) + row / ROW_STEP) * TILE_BLOCKS;
    for (int64_t block = 0; block < cols / BLOCK_COLS; block++) {
        float scale = tensor_scale * e4m3[scales[block / TILE_BLOCKS * TILE_BYTES + block % TILE_BLOCKS]];
        for (int i = 0; i < BLOCK_COLS / 2; i++) {
            uint8_t pair = *codes++;
            *values++ = e2m1[pair >> 4] * scale;
            *values++ = e2m1[pair & 15] * scale;
        }
    }
}

bool nvfp4_read(const TensorInfo *matrix, int64_t first, int64_t count, void *data, DType type,
                Error *error) {
    uint8_t codes[PIECE_COLS / 2], tiles[PIECE_COLS / TILE_COLS * TILE_BYTES];
    float values[PIECE_COLS];
    TensorInfo scales = nvfp4_block_scales(matrix);
    int64_t rows = matrix->shape[0], cols = matrix->shape[1], loaded_tile = -1;
    for (int64_t done = 0; done < count;) {
        int64_t row = (first + done) / cols, col = (first + done) % cols, skipped = col % PIECE_COLS;
        int64_t start = col - skipped, width = min_i64(PIECE_COLS, cols - start);
        int64_t stored_row =
            matrix->block_scales.first_row + (matrix->has_swapped_halves ? (row + rows / 2) % rows : row);
        int64_t tile = stored_row / TILE_ROWS * divide_up(cols, TILE_COLS) + start / TILE_COLS;
        if (tile != loaded_tile &&
            !tensor_read_stored(&scales, tile * TILE_BYTES, divide_up(width, TILE_COLS) * TILE_BYTES, tiles,
                                error))
            return false;
        loaded_tile = tile;
        if (!tensor_read_stored(matrix, (row * cols + start) / 2, width / 2, codes, error))
            return false;
        widen(codes, tiles, stored_row % TILE_ROWS, matrix->scale, values, width);
        int64_t part = min_i64(width - skipped, count - done);
        dtype_convert((char *)data + done * dtype_bytes(type), type, values + skipped, DTYPE_F32, part);
        done += part;
    }
    return true;
}
