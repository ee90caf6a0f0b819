#include "adapters/files/file.h"

#include "adapters/lokr.h"
#include "adapters/targets.h"
#include "base/files.h"
#include "base/memory.h"

#include <math.h>

char *adapter_file_in(const char *folder) {
    // The .bin files are pickles. They are listed so that the user is told why they cannot be read.
    static const char *const names[] = {ADAPTER_FILE_NAME, PEFT_FILE_NAME, "pytorch_lora_weights.bin",
                                        "adapter_model.bin"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (directory_has(folder, names[i]))
            return path_join(folder, names[i]);
    return NULL;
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

AdapterLayer adapter_file_layer_shape(const AdapterFileLayer *layer) {
    return (AdapterLayer){layer->module, layer->inputs, layer->outputs,
                          layer->rank,   layer->kind,   .kronecker = layer->kronecker};
}

PartSize adapter_file_part_size(const AdapterFileLayer *layer, AdapterPart part) {
    const PartSpec *spec = layer->kind->parts[part];
    AdapterLayer shape = adapter_file_layer_shape(layer);
    return part_is_vector(spec) ? (PartSize){1, layer->parts[part].count}
                                : part_size(spec, &shape, layer->rank);
}

int64_t adapter_file_largest_rank(const AdapterFile *file) {
    int64_t rank = 0;
    for (int i = 0; i < file->layer_count; i++)
        rank = max_i64(rank, file->layers[i].rank);
    return rank;
}

// A new --lora-target that names exactly the file's layers. Those that differ only in their block's number
// share a pattern.
static char *exact_targets(const AdapterFile *file) {
    json_auto_t *blocks = json_object();
    for (int i = 0; i < file->layer_count; i++) {
        const char *module = file->layers[i].module, *in_block = layer_block_number(module);
        const char *number = in_block ? in_block : module + strlen(module);
        int digits = (int)strcspn(number, ".");
        AUTO_FREE char *key =
            string_format("%.*s%s%s", (int)(number - module), module, in_block ? "*" : "", number + digits);
        const char *known = json_get_string(blocks, key);
        json_object_set_new(blocks, key,
                            json_sprintf("%s%s%.*s", known ? known : "", known ? "|" : "", digits, number));
    }
    char *text = NULL;
    const char *key;
    json_t *numbers;
    json_object_foreach(blocks, key, numbers) {
        const char *star = strchr(key, '*'), *comma = text ? "," : "";
        if (star)
            string_append(&text, "%s%.*s@(%s)%s", comma, (int)(star - key), key, json_string_value(numbers),
                          star + 1);
        else
            string_append(&text, "%s^%s", comma, key);
    }
    return text;
}

static bool covers(const TargetSet *set, const AdapterFile *file) {
    for (int i = 0; i < file->layer_count; i++)
        if (!adapter_targets_list_has(set->layers, file->layers[i].module))
            return false;
    return true;
}

const char *adapter_file_covering_target(AdapterFile *file) {
    for (const TargetSet *set = file->family->naming->target_sets; set->name; set++)
        if (set->is_default && covers(set, file))
            return set->name;
    if (!file->targets)
        file->targets = exact_targets(file);
    return file->targets;
}

// `values` starts zeroed.
static bool read_product(const TensorInfo *left, const TensorInfo *right, float *values, Error *error) {
    AUTO_FREE float *a = NEW(float, left->count), *b = NEW(float, right->count);
    bool ok = tensor_read(left, 0, left->count, a, DTYPE_F32, error) &&
              tensor_read(right, 0, right->count, b, DTYPE_F32, error);
    for (int64_t row = 0, rank = right->shape[0], cols = right->shape[1]; ok && row < left->shape[0]; row++)
        for (int64_t k = 0; k < rank; k++)
            for (int64_t col = 0; col < cols; col++)
                values[row * cols + col] += a[row * rank + k] * b[k * cols + col];
    return ok;
}

bool adapter_file_read(const AdapterFileLayer *layer, AdapterPart part, double strength, float *values,
                       int64_t stride, Error *error) {
    const TensorInfo *stored = &layer->parts[part];
    PartSize size = adapter_file_part_size(layer, part);
    bool is_product = part == LOKR_W1 && layer->w1_b.count;
    int64_t rows = size.rows, cols = size.cols, stored_cols = is_product ? cols : stored->count / rows;
    int64_t first = part == LORA_B ? layer->first_column : 0;
    stride = stride ? stride : cols;
    float factor = part == SCALED_PART ? (float)(layer->scale * strength) : 1;
    AUTO_FREE float *read = NEW(float, (rows * stored_cols));
    bool ok = is_product ? read_product(stored, &layer->w1_b, read, error)
                         : tensor_read(stored, 0, stored->count, read, DTYPE_F32, error);
    bool finite = true;
    for (int64_t row = 0; ok && row < rows; row++) {
        for (int64_t col = 0; col < cols; col++) {
            values[row * stride + col] = read[row * stored_cols + first + col] * factor;
            finite = finite && isfinite(values[row * stride + col]);
        }
    }
    return ok && (finite || fail(error, "%s: %s is not finite; use an earlier save of this adapter",
                                 stored->path, stored->name));
}

bool adapter_file_refuse_misfits(const AdapterFile *file, const NameList *misfits, const char *remedy,
                                 Error *error) {
    return !misfits->count ||
           fail(error, "%s: %d layers have no place here, or another size (%s)%s%s; %s",
                tensor_files_label(file->tensors), misfits->count, misfits->text,
                file->size ? "; it is for " : "", file->size ? file->size->title : "", remedy);
}

bool adapter_file_layer_needs_references(const AdapterFile *file, const AdapterFileLayer *layer) {
    return file->family && adapter_targets_list_has(file->family->naming->reference_layers, layer->module);
}

bool adapter_file_check_kept(const AdapterFile *file, const Adapter *adapter, Error *error) {
    for (const AdapterFileLayer *layer = file->layers; layer < file->layers + file->layer_count; layer++)
        if (adapter_file_layer_needs_references(file, layer) && !adapter_find(adapter, layer->module))
            return fail(error,
                        "%s has layers for references (%s, ...), which this run would lose; give dit-bucket "
                        "--reference-dir, and dit-train a --lora-target that covers them",
                        tensor_files_label(file->tensors), layer->module);
    return true;
}

static bool fits(const AdapterFileLayer *stored, const AdapterLayer *layer) {
    AdapterLayer shape = adapter_file_layer_shape(stored);
    return stored->inputs == layer->inputs && stored->outputs == layer->outputs &&
           (stored->kind->is_kronecker || layer->kind->is_kronecker ? lokr_same_shape(&shape, layer)
                                                                    : stored->rank <= layer->rank);
}

bool adapter_file_check(const AdapterFile *file, const Adapter *adapter, const char *remedy, Error *error) {
    NameList misfits = {0};
    for (int i = 0; i < file->layer_count; i++) {
        const AdapterFileLayer *stored = &file->layers[i];
        const AdapterLayer *layer = adapter_find(adapter, stored->module);
        if (layer ? !fits(stored, layer) : !adapter_file_layer_needs_references(file, stored))
            name_list_add(&misfits, stored->parts[LORA_A].name);
    }
    return adapter_file_refuse_misfits(file, &misfits, remedy, error);
}

int64_t adapter_matrix_columns(const TensorInfo *tensor, const char *module) {
    bool is_matrix =
        tensor->rank == 2 || (tensor->rank == 4 && layer_role(module) == LAYER_PATCH_CONVOLUTION);
    return is_matrix && tensor->count ? tensor->count / tensor->shape[0] : 0;
}

bool adapter_file_check_weights(const AdapterFile *file, const TensorFiles *weights, Error *error) {
    NameList misfits = {0};
    for (int i = 0; i < file->layer_count; i++) {
        const AdapterFileLayer *stored = &file->layers[i];
        const TensorInfo *weight = tensor_files_find_format(weights, "%s.weight", stored->module);
        if (!weight || adapter_matrix_columns(weight, stored->module) != stored->inputs ||
            weight->shape[0] != stored->outputs)
            name_list_add(&misfits, stored->parts[LORA_A].name);
    }
    return adapter_file_refuse_misfits(file, &misfits, REMEDY_OWN_MODEL, error);
}
