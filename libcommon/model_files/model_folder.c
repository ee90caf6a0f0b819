#include "model_files/model_folder.h"

#include "base/files.h"
#include "base/memory.h"
#include "engine/state_file.h"

static bool is_carried_over(const Parameters *parameters, const TensorInfo *tensor) {
    return tensor->has_type && !parameters_find(parameters, tensor->name);
}

bool model_folder_save_config(const char *folder, const JsonFile *config, Error *error) {
    AUTO_FREE char *path = path_join(folder, MODEL_CONFIG_FILE);
    json_auto_t *public = json_copy(config->root);
    json_object_del(public, "_name_or_path");
    return json_save(path, public, error);
}

bool model_folder_save(const char *folder, BaseModel base, Runtime *runtime, StateKind state, DType type,
                       json_t *metadata, Hash *checksum, Error *error) {
    AUTO_FREE char *weights = path_join(folder, MODEL_WEIGHTS_FILE);
    TensorWriter *writer = tensor_writer_new(weights);
    tensor_writer_checksum(writer, checksum);
    tensor_writer_add_metadata(writer, metadata);
    const Parameters *parameters = runtime_parameters(runtime);
    tensor_writer_metadata(writer, "format", "pt");
    state_declare(parameters, "", type, writer);
    for (int64_t i = 0; i < tensor_files_count(base.tensors); i++) {
        const TensorInfo *tensor = tensor_files_at(base.tensors, i);
        if (is_carried_over(parameters, tensor))
            tensor_writer_declare(writer, tensor->name, tensor->type, tensor->rank, tensor->shape);
    }
    bool ok = directory_create(folder, error) && model_folder_save_config(folder, base.config, error) &&
              state_append(runtime, state, writer, error);
    for (int64_t i = 0; ok && i < tensor_files_count(base.tensors); i++) {
        const TensorInfo *tensor = tensor_files_at(base.tensors, i);
        ok = !is_carried_over(parameters, tensor) || tensor_writer_copy(writer, tensor, error);
    }
    ok = ok && tensor_writer_commit(writer, error);
    tensor_writer_close(writer);
    return ok;
}
