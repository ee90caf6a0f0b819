#include "adapters/files/read.h"

#include "adapters/files/family.h"
#include "adapters/files/peft_config.h"
#include "adapters/files/split.h"
#include "adapters/targets.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/name_list.h"

#include <math.h>

enum { MAX_LAYER_SIDE = 32768 }; // FLUX.1's widest has 21504 rows

// SD3's patch layer is a convolution, whose kernel counts among the columns.
static bool is_matrix(const TensorInfo *tensor, const char *module) {
    return tensor->count > 0 &&
           (tensor->rank == 2 || (tensor->rank == 4 && !strcmp(module, SD3_PATCH_LAYER)));
}

static int64_t columns(const TensorInfo *matrix) {
    return matrix->count / matrix->shape[0];
}

static bool check_shapes(const StoredLayer *layer, Error *error) {
    const TensorInfo *a = layer->tensors[LORA_A], *b = layer->tensors[LORA_B];
    const char *module = layer->names.parts[0];
    int64_t most = (int64_t)ADAPTER_MAX_RANK * layer->names.part_count;
    if (!is_matrix(a, module) || !is_matrix(b, module) || columns(b) != a->shape[0] || a->shape[0] > most)
        return fail(error, "%s: %s is %s and its B is %s; they must share a rank of 1 to %d", a->path,
                    a->name, format_shape(a->rank, a->shape).text, format_shape(b->rank, b->shape).text,
                    ADAPTER_MAX_RANK);
    if (columns(a) > MAX_LAYER_SIDE || b->shape[0] > MAX_LAYER_SIDE)
        return fail(error, "%s: %s is for a layer wider than %d; give an adapter for FLUX.1 or SD3", a->path,
                    a->name, MAX_LAYER_SIDE);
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

static bool add_layers(AdapterFile *file, const StoredLayer *stored, const PeftConfig *config, Error *error) {
    double scale;
    AdapterFileLayer parts[MAX_FUSED_PARTS];
    int count;
    if (!check_shapes(stored, error) || !peft_layer_scale(config, stored, &scale, error) ||
        !adapter_split(stored, parts, &count, error))
        return false;
    const char *repeated = NULL;
    for (int i = 0; i < count; i++) {
        repeated = adapter_file_find(file, parts[i].module) ? parts[i].module : repeated;
        parts[i].scale = scale;
        file->is_dora = file->is_dora || parts[i].has_magnitude;
        file->scales_inputs = file->scales_inputs || parts[i].scales_inputs;
        APPEND(file->layers, file->layer_count, parts[i]);
    }
    Publisher publisher = stored->names.publisher;
    if (publisher != PUBLISHER_ANY && file->publisher != PUBLISHER_ANY && publisher != file->publisher)
        return fail(error,
                    "%s has layers of both FLUX.1 and SD3, such as %s; give an adapter for one of them",
                    tensor_files_label(file->tensors), stored->tensors[LORA_A]->name);
    file->publisher = publisher != PUBLISHER_ANY ? publisher : file->publisher;
    return !repeated ||
           fail(error, "%s adapts %s twice, under %s and other keys; give a file with one adapter",
                tensor_files_label(file->tensors), repeated, stored->tensors[LORA_A]->name);
}

char *adapter_file_in(const char *folder) {
    // The pickles are listed so that opening one says what it is.
    static const char *const names[] = {ADAPTER_FILE_NAME, PEFT_FILE_NAME, "pytorch_lora_weights.bin",
                                        "adapter_model.bin"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (directory_has(folder, names[i]))
            return path_join(folder, names[i]);
    return NULL;
}

static bool open_tensors(const char *path, TensorFiles **tensors, Error *error) {
    char *inside = adapter_file_in(path);
    bool ok =
        inside || !path_is_directory(path)
            ? tensor_files_open(inside ? inside : path, tensors, error)
            : fail(error, "%s holds no " ADAPTER_FILE_NAME " or " PEFT_FILE_NAME "; name the adapter's file",
                   path);
    free(inside);
    return ok;
}

static bool read_layers(AdapterFile *file, const AdapterKeys *keys, Error *error) {
    PeftConfig config;
    file->config_path = peft_config_find(file->tensors);
    bool ok = peft_config_open(file->tensors, file->config_path, &config, error);
    for (int i = 0; ok && i < keys->count; i++)
        ok = add_layers(file, &keys->layers[i], &config, error);
    if (ok && config.is_dora && !file->is_dora)
        ok = fail(error, "%s has no magnitudes, but its config has use_dora; save the DoRA again, whole",
                  tensor_files_label(file->tensors));
    peft_config_close(&config);
    return ok;
}

bool adapter_file_open_transformer(const char *path, AdapterFile *file, Error *error) {
    *file = (AdapterFile){0};
    if (!open_tensors(path, &file->tensors, error))
        return false;
    AdapterKeys keys;
    bool ok = adapter_keys_sort(file->tensors, &keys, error) && read_layers(file, &keys, error) &&
              adapter_check_stated_family(file, error);
    file->layout = keys.layout;
    file->encoder_keys = keys.encoder_keys;
    free(keys.layers);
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

bool adapter_file_open(const char *path, AdapterFile *file, Error *error) {
    return adapter_file_open_transformer(path, file, error) &&
           adapter_file_check_scales_outputs(file, error) && adapter_file_check_no_encoder_keys(file, error);
}

// A damaged file has a hash too, and fails where it is opened.
bool adapter_file_hash(const char *path, Hash *hash, Error *error) {
    TensorFiles *tensors = NULL;
    Error later;
    char *inside = adapter_file_in(path);
    char *config = open_tensors(path, &tensors, &later) ? peft_config_find(tensors) : NULL;
    Hash both[2] = {0};
    bool ok =
        hash_file(inside ? inside : path, &both[0], error) && (!config || hash_file(config, &both[1], error));
    *hash = config ? hash_bytes(both, sizeof both) : both[0];
    tensor_files_close(tensors);
    free(config);
    free(inside);
    return ok;
}

void adapter_file_close(AdapterFile *file) {
    for (int i = 0; i < file->layer_count; i++)
        free(file->layers[i].module);
    free(file->layers);
    free(file->config_path);
    free(file->targets);
    tensor_files_close(file->tensors);
    *file = (AdapterFile){0};
}

const AdapterFileLayer *adapter_file_find(const AdapterFile *file, const char *module) {
    for (int i = 0; i < file->layer_count; i++)
        if (strcmp(file->layers[i].module, module) == 0)
            return &file->layers[i];
    return NULL;
}

int64_t adapter_file_largest_rank(const AdapterFile *file) {
    int64_t rank = 0;
    for (int i = 0; i < file->layer_count; i++)
        rank = max_i64(rank, file->layers[i].rank);
    return rank;
}

const char *adapter_file_covering_target(AdapterFile *file) {
    static const char *const sets[] = {"all+ffs", "ai-toolkit", "all+ffs+embedder"};
    for (int i = 0; i < COUNT_OF(sets); i++) {
        AdapterTargets targets = adapter_targets(sets[i], 1);
        int covered = 0;
        while (covered < file->layer_count && adapter_targets_rank(&targets, file->layers[covered].module))
            covered++;
        if (covered == file->layer_count)
            return sets[i];
    }
    const char **modules = NEW(const char *, file->layer_count);
    for (int i = 0; i < file->layer_count; i++)
        modules[i] = file->layers[i].module;
    if (!file->targets)
        file->targets = adapter_targets_text(modules, file->layer_count);
    free(modules);
    return file->targets;
}

bool adapter_file_read(const AdapterFileLayer *layer, AdapterPart part, double strength, float *values,
                       int64_t stride, Error *error) {
    const TensorInfo *stored = &layer->parts[part];
    int64_t rows = part == DORA_MAGNITUDE ? 1 : stored->shape[0], stored_cols = stored->count / rows;
    int64_t cols = part == LORA_B ? layer->rank : stored_cols,
            first = part == LORA_B ? layer->first_column : 0;
    float factor = part == LORA_B ? (float)(layer->scale * strength) : 1;
    float *read = NEW(float, stored->count);
    bool ok = tensor_read(stored, 0, stored->count, read, DTYPE_F32, error), finite = true;
    for (int64_t row = 0; ok && row < rows; row++) {
        for (int64_t col = 0; col < cols; col++) {
            values[row * stride + col] = read[row * stored_cols + first + col] * factor;
            finite = finite && isfinite(values[row * stride + col]);
        }
    }
    free(read);
    return ok && (finite || fail(error, "%s: %s is not finite; use an earlier save of this adapter",
                                 stored->path, stored->name));
}

static bool refuse_strangers(const AdapterFile *file, const NameList *strangers, const char *remedy,
                             Error *error) {
    return !strangers->count ||
           fail(error, "%s: %d layers have no place here, or another size (%s); %s",
                tensor_files_label(file->tensors), strangers->count, strangers->text, remedy);
}

bool adapter_file_check(const AdapterFile *file, const Adapter *adapter, const char *remedy, Error *error) {
    NameList strangers = {0};
    for (int i = 0; i < file->layer_count; i++) {
        const AdapterFileLayer *stored = &file->layers[i];
        const AdapterLayer *layer = adapter_find(adapter, stored->module);
        if (!layer || stored->rank > layer->rank || stored->inputs != layer->inputs ||
            stored->outputs != layer->outputs)
            name_list_add(&strangers, stored->parts[LORA_A].name);
    }
    return refuse_strangers(file, &strangers, remedy, error);
}

bool adapter_file_check_weights(const AdapterFile *file, const TensorFiles *weights, Error *error) {
    NameList strangers = {0};
    for (int i = 0; i < file->layer_count; i++) {
        const AdapterFileLayer *stored = &file->layers[i];
        char *name = string_format("%s.weight", stored->module);
        const TensorInfo *weight = tensor_files_find(weights, name);
        if (!weight || !is_matrix(weight, stored->module) || weight->shape[0] != stored->outputs ||
            columns(weight) != stored->inputs)
            name_list_add(&strangers, stored->parts[LORA_A].name);
        free(name);
    }
    return refuse_strangers(file, &strangers, "give --model the model that this adapter was trained on",
                            error);
}
