#include "model_files/export.h"

#include "adapters/files/merge.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/progress.h"
#include "model_files/original_transformer.h"

enum { PIECE_ELEMENTS = 1 << 20 };

static DType written_type(const ModelExport *export, const TensorInfo *tensor) {
    return export->has_type ? export->type : tensor->type;
}

int64_t model_export_bytes(const ModelExport *export) {
    int64_t bytes = 0;
    for (int64_t i = 0; i < tensor_files_count(export->base.tensors); i++) {
        const TensorInfo *tensor = tensor_files_at(export->base.tensors, i);
        bytes += tensor->count * dtype_bytes(written_type(export, tensor));
    }
    return bytes;
}

static const AdapterFileLayer *adapted_layer(const ModelExport *export, const TensorInfo *tensor) {
    if (!export->adapter || !path_has_suffix(tensor->name, ".weight"))
        return NULL;
    AUTO_FREE char *module =
        string_format("%.*s", (int)(strlen(tensor->name) - strlen(".weight")), tensor->name);
    return adapter_file_find(export->adapter, module);
}

// Elements `first` to `end - 1`, which are whole rows if an adapter is merged.
static bool append_range(TensorWriter *writer, const TensorInfo *tensor, const AdapterMerge *merge,
                         int64_t first, int64_t end, Error *error) {
    int64_t cols = merge->layer ? merge->layer->inputs : 1, step = round_up(PIECE_ELEMENTS, cols);
    AUTO_FREE float *piece = NEW(float, min_i64(step, end - first));
    bool ok = true;
    for (; ok && first < end; first += step) {
        int64_t count = min_i64(step, end - first);
        ok = tensor_read(tensor, first, count, piece, DTYPE_F32, error);
        if (ok && merge->layer)
            adapter_merge_rows(merge, first / cols, count / cols, piece);
        ok = ok && tensor_writer_append(writer, piece, DTYPE_F32, count, error);
    }
    return ok;
}

static bool append(const ModelExport *export, TensorWriter *writer, const TensorInfo *tensor,
                   bool swaps_halves, Error *error) {
    const AdapterFileLayer *layer = adapted_layer(export, tensor);
    AdapterMerge merge = {0};
    int64_t start = swaps_halves ? tensor->count / 2 : 0;
    bool ok = (!layer || adapter_merge_open(&merge, export->adapter, layer, export->base.tensors,
                                            export->strength, error)) &&
              append_range(writer, tensor, &merge, start, tensor->count, error) &&
              append_range(writer, tensor, &merge, 0, start, error);
    adapter_merge_close(&merge);
    return ok;
}

static void declare(const ModelExport *export, TensorWriter *writer, const JoinedTensor *joined) {
    TensorInfo whole = *joined->parts[0];
    for (int i = 1; i < joined->part_count; i++)
        whole.shape[0] += joined->parts[i]->shape[0];
    if (joined->is_flat) {
        whole.rank = 1;
        whole.shape[0] = whole.count;
    }
    tensor_writer_declare(writer, joined->name, written_type(export, &whole), whole.rank, whole.shape);
}

static bool write_weights(const ModelExport *export, const Family *family, const char *path, Error *error) {
    AUTO_FREE JoinedTensor *tensors = NULL;
    int64_t count;
    bool ok = transformer_list_joined(export->base.tensors, family, &tensors, &count, error);
    TensorWriter *writer = tensor_writer_new(path);
    tensor_writer_metadata(writer, "format", "pt");
    tensor_writer_add_metadata(writer, export->metadata);
    const char *variant = json_get_string(export->base.config->root, MODEL_VARIANT_KEY);
    if (family && variant)
        tensor_writer_metadata(writer, MODEL_VARIANT_KEY, variant);
    for (int i = 0; family && family->naming->single_file_keys[i]; i++) {
        const char *key = family->naming->single_file_keys[i];
        const json_t *value = json_object_get(export->base.config->root, key);
        AUTO_FREE char *text = value && !json_is_null(value) ? json_to_text(value, false) : NULL;
        if (text)
            tensor_writer_metadata(writer, key, text);
    }
    for (int64_t i = 0; ok && i < count; i++)
        declare(export, writer, &tensors[i]);
    Progress progress = progress_start("writing the model", "tensors", 0, count);
    for (int64_t i = 0; ok && i < count; i++) {
        for (int part = 0; ok && part < tensors[i].part_count; part++)
            ok = append(export, writer, tensors[i].parts[part], tensors[i].swaps_halves, error);
        progress_update(&progress, i + 1, NULL);
    }
    progress_finish(&progress);
    ok = ok && tensor_writer_commit(writer, error);
    tensor_writer_close(writer);
    for (int64_t i = 0; i < count; i++)
        free(tensors[i].name);
    return ok;
}

static bool check(const ModelExport *export, const char *path, Error *error) {
    if (export->adapter && !adapter_file_check_weights(export->adapter, export->base.tensors, error))
        return false;
    int64_t needed = model_export_bytes(export), available = disk_free_bytes(path);
    return available < 0 || needed <= available ||
           fail(error, "%s takes %s, and its disk has %s free; make room, and run the command again", path,
                format_bytes(needed).text, format_bytes(available).text);
}

bool model_export_file(const ModelExport *export, const Family *family, const char *path, Error *error) {
    return check(export, path, error) && write_weights(export, family, path, error);
}

// The config comes last, so that a folder which has it is whole.
bool model_export_folder(const ModelExport *export, const char *folder, Error *error) {
    AUTO_FREE char *weights = path_join(folder, MODEL_WEIGHTS_FILE);
    return check(export, folder, error) && directory_create(folder, error) &&
           write_weights(export, NULL, weights, error) &&
           model_folder_save_config(folder, export->base.config, error);
}
