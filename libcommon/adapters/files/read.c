#include "adapters/files/read.h"

#include "adapters/files/family.h"
#include "adapters/files/peft_config.h"
#include "adapters/files/split.h"

#include "base/files.h"
#include "base/memory.h"

enum { MAX_LAYER_SIDE = 32768 }; // above that of any supported model

static bool check_shapes(const StoredLayer *layer, Error *error) {
    const TensorInfo *a = layer->tensors[LORA_A], *b = layer->tensors[LORA_B];
    const char *module = layer->names.parts[0];
    int64_t most = (int64_t)ADAPTER_MAX_RANK * layer->names.part_count;
    int64_t inputs = adapter_matrix_columns(a, module);
    if (!inputs || adapter_matrix_columns(b, module) != a->shape[0] || a->shape[0] > most)
        return fail(error, "%s: %s is %s and its B is %s; they must share a rank of 1 to %d", a->path,
                    a->name, format_shape(a->rank, a->shape).text, format_shape(b->rank, b->shape).text,
                    ADAPTER_MAX_RANK);
    if (inputs > MAX_LAYER_SIDE || b->shape[0] > MAX_LAYER_SIDE)
        return fail(error, "%s: %s is for a layer wider than %d; give an adapter for %s", a->path, a->name,
                    MAX_LAYER_SIDE, family_titles());
    const TensorInfo *magnitude = layer->tensors[DORA_MAGNITUDE];
    if (magnitude && !adapter_scales_inputs(layer) &&
        (!magnitude->rank || magnitude->count != b->shape[0] ||
         (magnitude->shape[0] != b->shape[0] && b->rank == 2)))
        return fail(error,
                    "%s: %s is %s, but must have one value for each output or input; save the DoRA again",
                    a->path, magnitude->name, format_shape(magnitude->rank, magnitude->shape).text);
    for (int part = 0; part < ADAPTER_PARTS; part++) {
        const TensorInfo *tensor = layer->tensors[part];
        if (tensor && !(tensor->has_type && dtype_is_floating(tensor->type)))
            return fail(error, "%s: %s is stored as %.40s, which is not read; save it in bf16, fp16 or fp32",
                        a->path, tensor->name, tensor->stored_type);
    }
    return true;
}

static bool add_layers(AdapterFile *file, const StoredLayer *stored, Error *error) {
    int known = file->layer_count;
    if (!adapter_split(stored, file, error))
        return false;
    const char *repeated = NULL;
    for (const AdapterFileLayer *layer = file->layers + known; layer < file->layers + file->layer_count;
         layer++) {
        repeated = adapter_file_find(file, layer->module) != layer ? layer->module : repeated;
        file->scales_inputs = file->scales_inputs || layer->scales_inputs;
    }
    if (stored->family && file->family && stored->family != file->family)
        return fail(error, "%s has layers of both %s and %s, such as %s; give an adapter for one of them",
                    tensor_files_label(file->tensors), file->family->title, stored->family->title,
                    stored->tensors[LORA_A]->name);
    file->family = stored->family ? stored->family : file->family;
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

bool adapter_file_open_transformer(const char *path, AdapterFile *file, Error *error) {
    *file = (AdapterFile){0};
    if (!open_tensors(path, &file->tensors, error))
        return false;
    AdapterKeys keys;
    bool ok = adapter_keys_group(file->tensors, &keys, error);
    file->layout = keys.layout;
    file->encoder_keys = keys.encoder_keys;
    file->config_path = peft_config_find(file->tensors);
    for (int i = 0; ok && i < keys.count; i++)
        ok = check_shapes(&keys.layers[i], error);
    ok = ok && peft_set_scales(file->tensors, file->config_path, &keys, error);
    file->kind = ok ? keys.kind : NULL;
    for (int i = 0; ok && i < keys.count; i++)
        ok = add_layers(file, &keys.layers[i], error);
    free(keys.layers);
    return ok && adapter_check_stated_family(file, error);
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

bool adapter_file_open(const char *path, AdapterFile *file, Error *error) {
    return adapter_file_open_transformer(path, file, error) &&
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
