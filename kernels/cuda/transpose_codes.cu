#include "kernels/cuda/pack.cuh"

extern "C" {
#include "kernels/cuda/transpose_codes.h"
#include "kernels/quantized.h"
}

// A block transposes a square of bytes, whose rows are whole cache lines. A thread moves pieces of 16 bytes.
enum { SIDE = 128, PIECE = 16, ROW_PIECES = SIDE / PIECE, THREAD_PIECES = SIDE * ROW_PIECES / BLOCK };

struct alignas(PIECE) Piece {
    uint32_t words[PIECE / 4];
};

// words[r] holds four bytes of row r, and then of column r.
DEVICE void transpose_words(uint32_t (&words)[4]) {
    uint32_t upper[] = {__byte_perm(words[0], words[1], 0x5140), __byte_perm(words[0], words[1], 0x7362)},
             lower[] = {__byte_perm(words[2], words[3], 0x5140), __byte_perm(words[2], words[3], 0x7362)};
#pragma unroll
    for (int i = 0; i < 4; i++)
        words[i] = __byte_perm(upper[i / 2], lower[i / 2], i % 2 ? 0x7632 : 0x5410);
}

static __global__ void transpose_codes_kernel(Matrix to, float *scales, Matrix from) {
    static_assert(THREAD_PIECES == 4, "a thread's four rows make one word of each column");
    // By columns. Piece q of column c is at q ^ c / PIECE, which avoids bank conflicts both ways.
    __shared__ Piece square[SIDE][ROW_PIECES];
    unsigned across = (unsigned)((to.rows + SIDE - 1) / SIDE);
    unsigned piece = threadIdx.x % ROW_PIECES, group = threadIdx.x / ROW_PIECES;
    unsigned first_row = blockIdx.x / across * SIDE, first_col = blockIdx.x % across * SIDE;
    Piece rows[THREAD_PIECES] = {};
    if (first_row + 4 * group < to.cols && first_col + piece * PIECE < to.rows) {
#pragma unroll
        for (int r = 0; r < THREAD_PIECES; r++)
            rows[r] =
                *(const Piece *)(quant_row(&from, first_row + 4 * group + r) + first_col + piece * PIECE);
    }
    if (scales && first_col == 0 && threadIdx.x < SIDE && first_row + threadIdx.x < to.cols)
        scales[first_row + threadIdx.x] = *quant_scales(&from, QUANT_E4M3, to.rows, first_row + threadIdx.x);
#pragma unroll
    for (int w = 0; w < 4; w++) {
        uint32_t words[] = {rows[0].words[w], rows[1].words[w], rows[2].words[w], rows[3].words[w]};
        transpose_words(words);
#pragma unroll
        for (int i = 0; i < 4; i++)
            square[piece * PIECE + 4 * w + i][group / 4 ^ piece].words[group % 4] = words[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < THREAD_PIECES; i++) {
        unsigned col = group + i * (SIDE / THREAD_PIECES);
        if (first_col + col < to.rows && first_row + piece * PIECE < to.cols)
            *(Piece *)(quant_row(&to, first_col + col) + first_row + piece * PIECE) =
                square[col][piece ^ col / PIECE];
    }
}

bool gpu_transpose_codes(Gpu *gpu, Matrix to, float *scales, Matrix from, Error *error) {
    return launch(gpu, divide_up(to.rows, SIDE) * divide_up(to.cols, SIDE), BLOCK, error,
                  transpose_codes_kernel, to, scales, from);
}
