#include "adapters/files/read.h"

#include "adapters/files/family.h"
#include "adapters/files/peft_config.h"
#include "adapters/files/read_lokr.h"
#include "base/files.h"
#include "base/memory.h"

enum { MAX_LAYER_SIDE = 65536 }; // above that of any supported model

// Whether its magnitudes are one row with a value for each input, as in OneTrainer's DoRA by default.
static bool scales_inputs(const StoredLayer *stored) {
    const TensorInfo *a = stored->tensors[LORA_A], *magnitude = stored->tensors[DORA_MAGNITUDE];
    return magnitude && magnitude->rank == a->rank && magnitude->shape[0] == 1 &&
           magnitude->shape[1] == a->shape[1] && magnitude->count == a->shape[1] &&
           !strstr(magnitude->name, "lora_magnitude_vector");
}

static bool check_lora_shapes(const StoredLayer *layer, Error *error) {
    const TensorInfo *a = layer->tensors[LORA_A], *b = layer->tensors[LORA_B];
    const char *module = layer->names.parts[0];
    int64_t most = (int64_t)ADAPTER_MAX_RANK * layer->names.part_count;
    int64_t inputs = adapter_matrix_columns(a, module);
    if (!inputs || adapter_matrix_columns(b, module) != a->shape[0] || a->shape[0] > most)
        return fail(error, "%s: %s is %s and its B is %s; they must share a rank of 1 to %d", a->path,
                    a->name, format_shape(a->rank, a->shape).text, format_shape(b->rank, b->shape).text,
                    ADAPTER_MAX_RANK);
    const TensorInfo *magnitude = layer->tensors[DORA_MAGNITUDE];
    if (magnitude && !scales_inputs(layer) &&
        (!magnitude->rank || magnitude->count != b->shape[0] ||
         (magnitude->shape[0] != b->shape[0] && b->rank == 2)))
        return fail(error,
                    "%s: %s is %s, but must have one value for each output or input; save the DoRA again",
                    a->path, magnitude->name, format_shape(magnitude->rank, magnitude->shape).text);
    return true;
}

static bool check_shapes(const StoredLayer *layer, Error *error) {
    if (!(layer->kind->is_kronecker ? stored_lokr_check_shapes : check_lora_shapes)(layer, error))
        return false;
    const TensorInfo *a = layer->tensors[0];
    LayerSides sides = stored_layer_sides(layer);
    if (sides.inputs > MAX_LAYER_SIDE || sides.outputs > MAX_LAYER_SIDE)
        return fail(error, "%s: %s is for a layer wider than %d; give an adapter for %s", a->path, a->name,
                    MAX_LAYER_SIDE, family_titles());
    for (int role = 0; role < ROLE_ALPHA; role++) {
        const TensorInfo *tensor = layer->tensors[role];
        if (tensor && !(tensor->has_type && dtype_is_floating(tensor->type)))
            return fail(error, "%s: %s is stored as %.40s, which is not read; save it in bf16, fp16 or fp32",
                        tensor->path, tensor->name, tensor->stored_type);
    }
    return true;
}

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

// `own_rank` is 0 if the parts share A.
static AdapterFileLayer part_of(const StoredLayer *stored, int part, int64_t inputs, int64_t own_rank) {
    AdapterFileLayer layer = {.kind = stored->kind,
                              .inputs = inputs,
                              .scale = stored->scale,
                              .scales_inputs = scales_inputs(stored),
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

// Appends a stored layer's parts to the file's layers. They share its A, unless its B is block-diagonal: then
// each has its own rows of A. Parts that are only zero padding are left out.
static bool split(const StoredLayer *stored, AdapterFile *file, Error *error) {
    const TensorInfo *a = stored->tensors[LORA_A], *b = stored->tensors[LORA_B];
    int count = stored->names.part_count;
    int64_t rank = a->shape[0], inputs = a->count / rank;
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

static bool add_layers(AdapterFile *file, const StoredLayer *stored, Error *error) {
    int known = file->layer_count;
    LayerSides sides = stored_layer_sides(stored);
    int64_t outputs = fused_first_row(&stored->names, stored->names.part_count, sides.inputs);
    const TensorInfo *b = stored->tensors[LORA_B];
    if (stored->names.part_count > 1 && sides.outputs != outputs)
        return fail(error, "%s: %s is %s, but this layer has %lld outputs; give an adapter for %s", b->path,
                    b->name, format_shape(b->rank, b->shape).text, (long long)outputs, family_titles());
    if (!(stored->kind->is_kronecker ? stored_lokr_split : split)(stored, file, error))
        return false;
    const char *repeated = NULL;
    for (const AdapterFileLayer *layer = file->layers + known; layer < file->layers + file->layer_count;
         layer++) {
        repeated = adapter_file_find(file, layer->module) != layer ? layer->module : repeated;
        file->scales_inputs = file->scales_inputs || layer->scales_inputs;
    }
    return !repeated ||
           fail(error, "%s adapts %s twice, under %s and other keys; give a file with one adapter",
                tensor_files_label(file->tensors), repeated, stored->tensors[LORA_A]->name);
}

static bool open_tensors(const char *path, TensorFiles **tensors, Error *error) {
    AUTO_FREE char *inside = adapter_file_in(path);
    return inside || !path_is_directory(path)
               ? tensor_files_open(inside ? inside : path, tensors, error)
               : fail(error,
                      "%s holds no " ADAPTER_FILE_NAME " or " PEFT_FILE_NAME "; name the adapter's file",
                      path);
}

bool adapter_file_open_transformer(const char *path, const Family *model, AdapterFile *file, Error *error) {
    *file = (AdapterFile){0};
    if (!open_tensors(path, &file->tensors, error))
        return false;
    file->config_path = peft_config_find(file->tensors);
    StoredLayers stored = {0};
    bool ok = adapter_keys_group(file, &stored, error) && adapter_settle_family(file, &stored, model, error);
    for (int i = 0; ok && i < stored.count; i++)
        ok = check_shapes(&stored.items[i], error);
    ok = ok && peft_set_scales(file, &stored, error);
    for (int i = 0; ok && i < stored.count; i++)
        ok = add_layers(file, &stored.items[i], error);
    free(stored.items);
    return ok;
}

bool adapter_file_check_no_encoder_keys(const AdapterFile *file, Error *error) {
    return !file->encoder_keys ||
           fail(error,
                "%s also has %d keys for text encoders, which cannot be adapted here; leave them out with "
                "`dit-lora convert --transformer-only --to diffusers IN OUT`, or give merge that flag",
                tensor_files_label(file->tensors), file->encoder_keys);
}

bool adapter_file_check_scales_outputs(const AdapterFile *file, Error *error) {
    return !file->scales_inputs ||
           fail(error,
                "%s is a DoRA that scales inputs, which can only be merged; make a whole model of it with "
                "`dit-lora merge`",
                tensor_files_label(file->tensors));
}

bool adapter_file_open(const char *path, const Family *model, AdapterFile *file, Error *error) {
    return adapter_file_open_transformer(path, model, file, error) &&
           adapter_file_check_scales_outputs(file, error) && adapter_file_check_no_encoder_keys(file, error);
}

// A damaged file is hashed too; its error is reported when it is opened.
bool adapter_file_hash(const char *path, Hash *hash, Error *error) {
    TensorFiles *tensors = NULL;
    Error reported_later;
    AUTO_FREE char *inside = adapter_file_in(path);
    AUTO_FREE char *config = open_tensors(path, &tensors, &reported_later) ? peft_config_find(tensors) : NULL;
    Hash both[2] = {0};
    bool ok =
        hash_file(inside ? inside : path, &both[0], error) && (!config || hash_file(config, &both[1], error));
    *hash = config ? hash_bytes(both, sizeof both) : both[0];
    tensor_files_close(tensors);
    return ok;
}
