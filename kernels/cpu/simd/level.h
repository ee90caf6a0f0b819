// One instruction level's table. A level_*.c file includes this once it has defined LEVEL_NAME, LEVEL_KERNELS
// (the table's name), LANES, TILE_VECTORS (the register tile's width) and, above the baseline, LEVEL_TARGET.
#pragma once

#include "kernels/cpu/simd/adapters.h"
#include "kernels/cpu/simd/gradients.h"
#include "kernels/cpu/simd/int8.h"
#include "kernels/cpu/simd/optimizers.h"
#include "kernels/cpu/simd/product.h"
#include "kernels/cpu/simd/rope.h"
#include "kernels/cpu/simd/rows.h"
#include "kernels/cpu/simd/softmax.h"

const Kernels LEVEL_KERNELS = {
    .name = LEVEL_NAME,
    .panel_cols = PANEL_COLS,
    .floats = {DTYPE_F32, multiply, pack, pack_transposed, convert},
    .finish = finish,
    .dot = dot,
    .quantize = quantize,
    .dequantize = dequantize,
    .add_column_squares = add_column_squares,
    .rotate_and_quantize = rotate_and_quantize,
    .int8_tile = {LARGEST_X, multiply_int8},
    .round_to_int8 = round_to_int8,
    .pack_int8 = pack_int8,
    .pack_int8_transposed = pack_int8_transposed,
    .rotate_back = rotate_back,
    .softmax_step = softmax_step,
    .softmax_backward = softmax_backward,
    .column_moments = column_moments,
    .sum_rows = sum_rows,
    .qk_weight_sums = qk_weight_sums,
    .add_squares = add_squares,
    .adafactor_squares = adafactor_squares,
    .adafactor_move = adafactor_move,
    .prodigy_sums = prodigy_sums,
    .blocks =
        {
            [OP_ZERO] = zero,
            [OP_GATED_ADD] = gated_add,
            [OP_ACTIVATION] = activation,
            [OP_ACTIVATION_BACKWARD] = activation_backward,
            [OP_NORM] = norm,
            [OP_NORM_BACKWARD] = norm_backward,
            [OP_QK_ROPE] = qk_rope,
            [OP_QK_ROPE_BACKWARD] = qk_rope_backward,
            [OP_DROPOUT] = dropout,
            [OP_DORA_NORM] = dora_norm,
            [OP_GATHER] = gather,
            [OP_GROUP_NORM] = group_norm,
            [OP_UPSAMPLE] = upsample,
            [OP_SQUARED_ERROR] = squared_error,
            [OP_SQUARED_ERROR_BACKWARD] = squared_error_backward,
            [OP_ADAMW] = adamw,
            [OP_ADAMW8] = adamw8,
            [OP_PRODIGY_STEP] = prodigy_step,
            [OP_CLIP_VALUES] = clip_values,
            [OP_AVERAGE] = average,
        },
};
