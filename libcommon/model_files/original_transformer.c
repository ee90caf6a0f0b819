#include "model_files/original_transformer.h"

#include "base/files.h"
#include "base/memory.h"

// A tensor's name, split into its layer and an ending such as ".weight". A table of positions has no ending.
typedef struct {
    char *layer;
    const char *ending;
} SplitName;

static SplitName split_name(const char *name) {
    bool has_ending =
        path_has_suffix(name, ".weight") || path_has_suffix(name, ".bias") || path_has_suffix(name, ".scale");
    const char *ending = has_ending ? strrchr(name, '.') : name + strlen(name);
    return (SplitName){string_format("%.*s", (int)(ending - name), name), ending};
}

static const TensorInfo *find_tensor(const TensorFiles *files, const char *layer, const char *ending) {
    AUTO_FREE char *name = string_format("%s%s", layer, ending);
    return tensor_files_find(files, name);
}

// The layer's inputs, or 0 if it has no matrix with as many rows as this tensor.
static int64_t layer_inputs(const TensorFiles *files, const char *layer, const TensorInfo *tensor) {
    const TensorInfo *weight = find_tensor(files, layer, ".weight");
    bool fits = weight && weight->rank == 2 && weight->count && tensor->rank && tensor->has_type &&
                tensor->shape[0] == weight->shape[0];
    return fits ? weight->shape[1] : 0;
}

static bool add_parts(const TensorFiles *files, const TensorInfo *tensor, SplitName name,
                      const LayerNames *layer, TensorInfo **view, int64_t *count, Error *error) {
    int64_t inputs = layer_inputs(files, name.layer, tensor);
    if (layer->part_count > 1 &&
        !(inputs && tensor->shape[0] == fused_first_row(layer, layer->part_count, inputs)))
        return fail(error,
                    "%s: tensor %s is %s of %.40s, which that layer cannot be; give a %s model in "
                    "bf16, fp16, fp32 or fp8",
                    tensor->path, tensor->name, format_shape(tensor->rank, tensor->shape).text,
                    tensor->stored_type, family_titles());
    for (int i = 0; i < layer->part_count; i++) {
        TensorInfo part = layer_part_view(layer, i, inputs, tensor);
        part.name =
            string_format("%s%s", layer->parts[i], layer->role == LAYER_NORM_SCALE ? ".weight" : name.ending);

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
    TensorInfo *view = NULL;
    int64_t count = 0;
    bool ok = true;
    for (int64_t i = 0; ok && i < tensor_files_count(files); i++) {
        TensorInfo tensor = *tensor_files_at(files, i);
        SplitName name = split_name(tensor.name);
        LayerNames layer;
        if (layer_by_original_name((*family)->naming, name.layer, &layer)) {
            ok = add_parts(files, &tensor, name, &layer, &view, &count, error);
        } else {
            tensor.name = string_copy(tensor.name);
            APPEND(view, count, tensor);
        }
        free(name.layer);
    }
    return tensor_files_replace(files, view, count, error) && ok;
}

static bool is_floating(const TensorInfo *tensor) {
    return tensor && tensor->has_type && dtype_is_floating(tensor->type);
}

static bool join(const TensorFiles *files, SplitName name, const LayerNames *layer, JoinedTensor *joined,
                 Error *error) {
    const TensorInfo *known = joined->parts[0];
    int64_t inputs = layer_inputs(files, name.layer, known);
    joined->swaps_halves = inputs && layer_swaps_halves(layer, known->shape[0], inputs);
    joined->part_count = layer->part_count;
    for (int i = 0; layer->part_count > 1 && i < layer->part_count; i++) {
        const TensorInfo *part = joined->parts[i] = find_tensor(files, layer->parts[i], name.ending);
        if (!is_floating(part) || !inputs || part->rank != known->rank ||
            part->shape[0] != fused_rows(layer, i, inputs) ||
            part->count / part->shape[0] != known->count / known->shape[0])
            return fail(error, "%s lacks %s%s, or has it in another size; give a whole %s model",
                        tensor_files_label(files), layer->parts[i], name.ending, family_titles());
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
        SplitName name = split_name(tensor->name);
        LayerNames layer;
        bool is_known = family && layer_by_diffusers_name(family->naming, name.layer, &layer);
        ok = !is_known || join(files, name, &layer, &joined, error);
        if (ok && (!is_known || layer.part == 0)) {
            joined.name = string_format("%s%s%s", prefix, is_known ? layer.original : name.layer,
                                        is_known && layer.role == LAYER_NORM_SCALE ? ".scale" : name.ending);
            APPEND(*tensors, *count, joined);
        }
        free(name.layer);
    }
    return ok;
}
