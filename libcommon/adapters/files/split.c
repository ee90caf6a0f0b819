#include "adapters/files/split.h"

#include "base/memory.h"

// Which blocks of a fused B are not zero.
typedef struct {
    bool in_rows[MAX_FUSED_PARTS];
    bool anywhere, off_diagonal;
} NonZeros;

static bool find_non_zeros(const StoredLayer *stored, int64_t inputs, NonZeros *found, Error *error) {
    const TensorInfo *b = stored->tensors[LORA_B];
    int count = stored->names.part_count;
    int64_t rank = b->shape[1], part_rank = rank / count, row = 0;
    found->off_diagonal = rank % count != 0;
    float *values = NEW(float, b->count);
    bool ok = tensor_read(b, 0, b->count, values, DTYPE_F32, error);
    for (int part = 0; ok && part < count; part++) {
        for (int64_t end = fused_first_row(&stored->names, part + 1, inputs); row < end; row++) {
            for (int64_t col = 0; col < rank; col++) {
                if (values[row * rank + col] == 0)
                    continue;
                found->anywhere = found->in_rows[part] = true;
                found->off_diagonal = found->off_diagonal || col / part_rank != part;
            }
        }
    }
    free(values);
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

static bool is_all_zero(const TensorInfo *tensor, bool *zero, Error *error) {
    float *values = NEW(float, tensor->count);
    bool ok = tensor_read(tensor, 0, tensor->count, values, DTYPE_F32, error);
    *zero = true;
    for (int64_t i = 0; i < tensor->count; i++)
        *zero = *zero && values[i] == 0;
    free(values);
    return ok;
}

bool adapter_split(const StoredLayer *stored, AdapterFileLayer parts[MAX_FUSED_PARTS], int *count,
                   Error *error) {
    const LayerNames *names = &stored->names;
    const TensorInfo *a = stored->tensors[LORA_A], *b = stored->tensors[LORA_B];
    int64_t inputs = a->count / a->shape[0],
            fused_outputs = fused_first_row(names, names->part_count, inputs);
    NonZeros found = {0};
    if (names->part_count > 1 && b->shape[0] != fused_outputs)
        return fail(error, "%s: %s is %s, but this layer has %lld outputs; give an adapter for %s", b->path,
                    b->name, format_shape(b->rank, b->shape).text, (long long)fused_outputs, family_titles());
    if (names->part_count > 1 && !find_non_zeros(stored, inputs, &found, error))
        return false;
    int64_t own_rank = found.anywhere && !found.off_diagonal ? a->shape[0] / names->part_count : 0;
    bool is_padding[MAX_FUSED_PARTS];
    for (int i = 0; i < names->part_count; i++) {
        parts[i] = part_of(stored, i, inputs, own_rank);
        is_padding[i] = found.anywhere && !found.in_rows[i] && stored->kind == &lora_kind;
        if (is_padding[i] && own_rank && !is_all_zero(&parts[i].parts[LORA_A], &is_padding[i], error))
            return false;
    }
    *count = 0;
    for (int i = 0; i < names->part_count; i++) {
        if (is_padding[i])
            continue;
        parts[*count] = parts[i];
        parts[(*count)++].module = string_copy(names->parts[i]);
    }
    return true;
}
