#include "adapters/files/split.h"

#include "base/memory.h"

// Which blocks of a fused B hold anything.
typedef struct {
    bool in_rows[MAX_FUSED_PARTS];
    bool anywhere, off_diagonal;
} Occupancy;

static bool survey(const TensorInfo *b, int count, int64_t width, Occupancy *used, Error *error) {
    int64_t rank = b->shape[1], share = rank / count;
    *used = (Occupancy){.off_diagonal = rank % count != 0};
    float *values = NEW(float, b->count);
    bool ok = tensor_read(b, 0, b->count, values, DTYPE_F32, error);
    for (int part = 0; ok && part < count; part++) {
        for (int64_t row = fused_first_row(part, width); row < fused_first_row(part + 1, width); row++) {
            for (int64_t col = 0; col < rank; col++) {
                if (values[row * rank + col] == 0)
                    continue;
                used->anywhere = used->in_rows[part] = true;
                used->off_diagonal = used->off_diagonal || col < part * share || col >= (part + 1) * share;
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

static AdapterFileLayer whole_layer(const StoredLayer *stored) {
    const TensorInfo *a = stored->tensors[LORA_A], *b = stored->tensors[LORA_B];
    AdapterFileLayer layer = {.inputs = a->count / a->shape[0],
                              .outputs = b->shape[0],
                              .rank = a->shape[0],
                              .has_magnitude = stored->tensors[DORA_MAGNITUDE] != NULL,
                              .scales_inputs = adapter_scales_inputs(stored)};
    bool swaps = stored->has_original_name && layer_swaps_halves(&stored->names, layer.outputs, layer.inputs);
    for (int part = 0; part < (layer.has_magnitude ? ADAPTER_PARTS : DORA_MAGNITUDE); part++) {
        layer.parts[part] = *stored->tensors[part];
        layer.parts[part].has_swapped_halves =
            swaps && (part == LORA_B || (part == DORA_MAGNITUDE && !layer.scales_inputs));
    }
    return layer;
}

static AdapterFileLayer part_of(AdapterFileLayer layer, int part, int64_t own_rank) {
    layer.outputs = fused_rows(part, layer.inputs);
    int64_t first = fused_first_row(part, layer.inputs);
    layer.parts[LORA_B] = tensor_info_rows(&layer.parts[LORA_B], first, layer.outputs);
    if (layer.has_magnitude && !layer.scales_inputs)
        layer.parts[DORA_MAGNITUDE] = tensor_info_rows(&layer.parts[DORA_MAGNITUDE], first, layer.outputs);
    if (own_rank) {
        layer.rank = own_rank;
        layer.first_column = part * own_rank;
        layer.parts[LORA_A] = tensor_info_rows(&layer.parts[LORA_A], layer.first_column, own_rank);
    }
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
    const TensorInfo *b = stored->tensors[LORA_B];
    AdapterFileLayer whole = whole_layer(stored);
    *count = 0;
    if (names->part_count == 1) {
        whole.module = string_copy(names->parts[0]);
        parts[(*count)++] = whole;
        return true;
    }
    if (whole.outputs != fused_first_row(names->part_count, whole.inputs))
        return fail(error, "%s: %s is %s, but this layer has %lld outputs; give an adapter for FLUX.1 or SD3",
                    b->path, b->name, format_shape(b->rank, b->shape).text,
                    (long long)fused_first_row(names->part_count, whole.inputs));
    Occupancy used;
    if (!survey(b, names->part_count, whole.inputs, &used, error))
        return false;
    int64_t own_rank = used.anywhere && !used.off_diagonal ? whole.rank / names->part_count : 0;
    bool is_gap[MAX_FUSED_PARTS] = {false};
    for (int i = 0; i < names->part_count; i++) {
        parts[i] = part_of(whole, i, own_rank);
        is_gap[i] = used.anywhere && !used.in_rows[i] && !whole.has_magnitude;
        if (is_gap[i] && own_rank && !is_all_zero(&parts[i].parts[LORA_A], &is_gap[i], error))
            return false;
    }
    for (int i = 0; i < names->part_count; i++) {
        if (is_gap[i])
            continue;
        parts[*count] = parts[i];
        parts[(*count)++].module = string_copy(names->parts[i]);
    }
    return true;
}
