#include "model_files/original_transformer.h"

#include "base/files.h"
#include "base/memory.h"

enum { TABLE_ROWS = 6 }; // of a LAYER_FLAT_TABLE: scale, shift and gate, for each of two branches

// A tensor's name without an ending such as ".weight"; a table of positions has none. The caller frees it.
static char *layer_name(const char *tensor) {
    char *name = string_copy(tensor);
    if (path_has_suffix(name, ".weight") || path_has_suffix(name, ".bias") || path_has_suffix(name, ".scale"))
        *strrchr(name, '.') = '\0';
    return name;
}

// The layer's inputs, or 0 if it has no matrix with as many rows as this tensor.
static int64_t layer_inputs(const TensorFiles *files, const char *layer, const TensorInfo *tensor) {
    const TensorInfo *weight = tensor_files_find_format(files, "%s.weight", layer);
    bool fits = weight && weight->rank == 2 && weight->count && tensor->rank && tensor->has_type &&
                tensor->shape[0] == weight->shape[0];
    return fits ? weight->shape[1] : 0;
}

static bool add_parts(const TensorFiles *files, const TensorInfo *tensor, const char *name,
                      const LayerNames *layer, TensorInfo **view, int64_t *count, Error *error) {
    int64_t inputs = layer_inputs(files, name, tensor);
    if (layer->part_count > 1 &&
        !(inputs && tensor->shape[0] == fused_first_row(layer, layer->part_count, inputs)))
        return fail(error,
                    "%s: tensor %s is %s of %.40s, which that layer cannot be; give a %s model in "
                    "bf16, fp16, fp32 or fp8",
                    tensor->path, tensor->name, format_shape(tensor->rank, tensor->shape).text,
                    tensor->stored_type, family_titles());
    for (int i = 0; i < layer->part_count; i++) {
        TensorInfo part = layer_part_view(layer, i, inputs, tensor);
        if (layer->role == LAYER_FLAT_TABLE && part.rank == 1 && part.count % TABLE_ROWS == 0) {
            part.rank = 2;
            part.shape[0] = TABLE_ROWS;
            part.shape[1] = part.count / TABLE_ROWS;
        }
        part.name = string_format("%s%s", layer->parts[i],
                                  layer->role == LAYER_NORM_SCALE ? ".weight" : tensor->name + strlen(name));
        APPEND(*view, *count, part);
    }
    return true;
}

bool transformer_use_diffusers_names(TensorFiles *files, Error *error) {
    const Family *const *family = families;
    while (*family && !tensor_files_find(files, (*family)->naming->single_file_marker))
        family++;
    if (!*family)
        return true;
    const char *unused = (*family)->naming->single_file_unused;
    TensorInfo *view = NULL;
    int64_t count = 0;
    bool ok = true;
    for (int64_t i = 0; ok && i < tensor_files_count(files); i++) {
        TensorInfo tensor = *tensor_files_at(files, i);
        AUTO_FREE char *name = layer_name(tensor.name);
        LayerNames layer;
        if (layer_find((*family)->naming, BY_ORIGINAL_NAME, name, &layer)) {
            ok = add_parts(files, &tensor, name, &layer, &view, &count, error);
        } else if (!unused || !string_starts_with(tensor.name, unused)) {
            tensor.name = string_copy(tensor.name);
            APPEND(view, count, tensor);
        }
    }
    return tensor_files_replace(files, view, count, error) && ok;
}

static bool is_floating(const TensorInfo *tensor) {
    return tensor && tensor->has_type && dtype_is_floating(tensor->type);
}

static bool join(const TensorFiles *files, const char *name, const LayerNames *layer, JoinedTensor *joined,
                 Error *error) {
    const TensorInfo *known = joined->parts[0];
    const char *ending = known->name + strlen(name);
    int64_t inputs = layer_inputs(files, name, known);
    joined->swaps_halves = inputs && layer_swaps_halves(layer, known->shape[0], inputs);
    joined->is_flat = layer->role == LAYER_FLAT_TABLE;
    joined->part_count = layer->part_count;
    for (int i = 0; layer->part_count > 1 && i < layer->part_count; i++) {
        const TensorInfo *part = joined->parts[i] =
            tensor_files_find_format(files, "%s%s", layer->parts[i], ending);
        if (!is_floating(part) || !inputs || part->rank != known->rank ||
            part->shape[0] != fused_rows(layer, i, inputs) ||
            part->count / part->shape[0] != known->count / known->shape[0])
            return fail(error, "%s lacks %s%s, or has it in another size; give a whole %s model",
                        tensor_files_label(files), layer->parts[i], ending, family_titles());
    }
    return true;
}

bool transformer_list_joined(const TensorFiles *files, const Family *family, JoinedTensor **tensors,
                             int64_t *count, Error *error) {
    const char *prefix = family ? family->naming->single_file_prefix : "";
    *tensors = NULL;
    *count = 0;
    bool ok = true;
    for (int64_t i = 0; ok && i < tensor_files_count(files); i++) {
        const TensorInfo *tensor = tensor_files_at(files, i);
        if (!is_floating(tensor))
            continue;
        JoinedTensor joined = {.parts = {tensor}, .part_count = 1};
        AUTO_FREE char *name = layer_name(tensor->name);
        LayerNames layer;
        bool is_known = family && layer_find(family->naming, BY_DIFFUSERS_NAME, name, &layer);
        ok = !is_known || join(files, name, &layer, &joined, error);
        if (ok && (!is_known || layer.part == 0)) {
            joined.name = string_format(
                "%s%s%s", prefix, is_known ? layer.original : name,
                is_known && layer.role == LAYER_NORM_SCALE ? ".scale" : tensor->name + strlen(name));
            APPEND(*tensors, *count, joined);
        }
    }
    return ok;
}
