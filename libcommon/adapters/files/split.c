#include "adapters/files/split.h"

#include "base/memory.h"

// Cuts the matrix into `count` blocks of columns, and sets a bit for each that is not all zeros.
static bool find_non_zero_blocks(const TensorInfo *matrix, int count, unsigned *blocks, Error *error) {
    AUTO_FREE float *values = NEW(float, matrix->count);
    bool ok = tensor_read(matrix, 0, matrix->count, values, DTYPE_F32, error);
    int64_t cols = matrix->shape[1];
    *blocks = 0;
    for (const float *row = values; row < values + matrix->count; row += cols)
        for (int block = 0; block < count; block++)
            for (int64_t col = block * cols / count, end = (block + 1) * cols / count; col < end; col++)
                *blocks |= (unsigned)(row[col] != 0) << block;
    return ok;
}

bool adapter_scales_inputs(const StoredLayer *stored) {
    const TensorInfo *a = stored->tensors[LORA_A], *magnitude = stored->tensors[DORA_MAGNITUDE];
    return magnitude && magnitude->rank == a->rank && magnitude->shape[0] == 1 &&
           magnitude->shape[1] == a->shape[1] && magnitude->count == a->shape[1] &&
           !strstr(magnitude->name, "lora_magnitude_vector");
}

// `own_rank` is 0 if the parts share A.
static AdapterFileLayer part_of(const StoredLayer *stored, int part, int64_t inputs, int64_t own_rank) {
    AdapterFileLayer layer = {.kind = stored->kind,
                              .inputs = inputs,
                              .scale = stored->scale,
                              .scales_inputs = adapter_scales_inputs(stored),
                              .first_column = part * own_rank};
    for (int i = 0; i < stored->kind->part_count; i++) {
        bool has_output_rows = i == LORA_B || (i == DORA_MAGNITUDE && !layer.scales_inputs);
        layer.parts[i] = stored->has_original_name && has_output_rows
                             ? layer_part_view(&stored->names, part, inputs, stored->tensors[i])
                             : *stored->tensors[i];
    }
    if (own_rank)
        layer.parts[LORA_A] = tensor_info_rows(&layer.parts[LORA_A], layer.first_column, own_rank);
    layer.rank = layer.parts[LORA_A].shape[0];
    layer.outputs = layer.parts[LORA_B].shape[0];
    return layer;
}

bool adapter_split(const StoredLayer *stored, AdapterFile *file, Error *error) {
    const TensorInfo *a = stored->tensors[LORA_A], *b = stored->tensors[LORA_B];
    int count = stored->names.part_count;
    int64_t rank = a->shape[0], inputs = a->count / rank,
            outputs = fused_first_row(&stored->names, count, inputs);
    if (count > 1 && b->shape[0] != outputs)
        return fail(error, "%s: %s is %s, but this layer has %lld outputs; give an adapter for %s", b->path,
                    b->name, format_shape(b->rank, b->shape).text, (long long)outputs, family_titles());
    unsigned in_b[MAX_FUSED_PARTS] = {0}, anywhere = 0, off_diagonal = 0;
    for (int i = 0; count > 1 && i < count; i++) {
        TensorInfo rows = layer_part_view(&stored->names, i, inputs, b);
        if (!find_non_zero_blocks(&rows, count, &in_b[i], error))
            return false;
        anywhere |= in_b[i];
        off_diagonal |= in_b[i] & ~(1U << i);
    }
    int64_t own_rank = anywhere && !off_diagonal && rank % count == 0 ? rank / count : 0;
    for (int i = 0; i < count; i++) {
        AdapterFileLayer part = part_of(stored, i, inputs, own_rank);
        // A part with a zero B and an A of its own is untrained, and not padding.
        bool may_be_padding = anywhere && !in_b[i] && stored->kind == &lora_kind;
        unsigned in_own_a = 0;
        if (may_be_padding && own_rank && !find_non_zero_blocks(&part.parts[LORA_A], 1, &in_own_a, error))
            return false;
        if (may_be_padding && !in_own_a)
            continue;
        part.module = string_copy(stored->names.parts[i]);
        APPEND(file->layers, file->layer_count, part);
    }
    return true;
}
