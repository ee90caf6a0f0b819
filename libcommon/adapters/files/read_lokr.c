#include "adapters/files/read_lokr.h"

#include "adapters/files/read.h"
#include "base/memory.h"

static bool check_product(const TensorInfo *left, const TensorInfo *right, Error *error) {
    return !right || (left->shape[1] == right->shape[0] && right->shape[0] <= ADAPTER_MAX_RANK) ||
           fail(error, "%s: %s is %s and %s is %s; they must share a rank of 1 to %d", left->path, left->name,
                format_shape(left->rank, left->shape).text, right->name,
                format_shape(right->rank, right->shape).text, ADAPTER_MAX_RANK);
}

bool stored_lokr_check_shapes(const StoredLayer *layer, Error *error) {
    const TensorInfo *const *t = layer->tensors;
    for (int role = 0; role < ROLE_ALPHA; role++) {
        bool may_be_kernel = role == LOKR_W2 && !t[LOKR_W2_B];
        if (t[role] && (!adapter_matrix_columns(t[role], layer->names.parts[0]) ||
                        (t[role]->rank != 2 && !may_be_kernel)))
            return fail(error, "%s: %s is %s, but must be a matrix; save the LoKr again", t[role]->path,
                        t[role]->name, format_shape(t[role]->rank, t[role]->shape).text);
    }
    return check_product(t[LOKR_W1], t[ROLE_W1_B], error) && check_product(t[LOKR_W2], t[LOKR_W2_B], error);
}

bool stored_lokr_split(const StoredLayer *stored, AdapterFile *file, Error *error) {
    const TensorInfo *const *t = stored->tensors, *w1 = t[LOKR_W1];
    const LayerNames *names = &stored->names;
    LayerSides sides = stored_layer_sides(stored);
    AdapterFileLayer layer = {.kind = stored->kind,
                              .inputs = sides.inputs,
                              .outputs = sides.outputs,
                              .rank = t[LOKR_W2_B] ? t[LOKR_W2_B]->shape[0] : 0,
                              .scale = stored->scale,
                              .kronecker = {w1->shape[0], (t[ROLE_W1_B] ? t[ROLE_W1_B] : w1)->shape[1],
                                            .w2_rows = t[LOKR_W2]->shape[0]},
                              .w1_b = t[ROLE_W1_B] ? *t[ROLE_W1_B] : (TensorInfo){0}};
    for (int part = 0; part < ADAPTER_PARTS; part++)
        layer.parts[part] = t[part] ? *t[part] : (TensorInfo){0};
    // Swapping w1's halves swaps the product's.
    bool swaps = stored->has_original_name && layer_swaps_halves(names, sides.outputs, sides.inputs);
    layer.parts[LOKR_W1].has_swapped_halves = swaps;
    if (swaps && w1->shape[0] % 2)
        return fail(
            error,
            "%s: %s has an odd number of rows, so this layer's shift and scale cannot be told apart; train "
            "it with an even factor",
            w1->path, w1->name);
    if (names->part_count > 1)
        memcpy(layer.kronecker.fused, names->original, LAYER_NAME_BYTES);
    for (int i = 0; i < names->part_count; i++) {
        layer.module = string_copy(names->parts[i]);
        if (names->part_count > 1) {
            layer.kronecker.first_row = fused_first_row(names, i, sides.inputs);
            layer.outputs = fused_rows(names, i, sides.inputs);
        }
        APPEND(file->layers, file->layer_count, layer);
    }
    return true;
}
