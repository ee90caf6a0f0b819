#include "commands/lora_files.h"

#include "adapters/files/family.h"
#include "base/files.h"
#include "base/inputs.h"
#include "base/log.h"
#include "cache-format/cache.h"

bool lora_open_any_model(const LoraSettings *settings, ModelSource **model, Error *error) {
    *model = NULL;
    return !settings->model || model_source_open(&(ModelOptions){.model = settings->model}, model, error);
}

bool lora_open_base(const LoraSettings *settings, ModelSource **model, Error *error) {
    const char *folder = settings->common.cache;
    Error unreadable;
    Cache *cache =
        settings->model && cache_exists(folder) ? cache_open(folder, CACHE_READ, &unreadable) : NULL;
    bool ok = model_source_open_recalled(&(ModelOptions){.model = settings->model},
                                         cache ? cache_settings(cache) : NULL, folder, model, error);
    cache_close(cache);
    return ok;
}

bool lora_open_adapter(const LoraSettings *settings, const char *path, const Family *family,
                       AdapterFile *file, Error *error) {
    if (!adapter_file_open_transformer(path, family, file, error) ||
        (!settings->transformer_only && !adapter_file_check_no_encoder_keys(file, error)))
        return false;
    inputs_add(tensor_files_label(file->tensors));
    inputs_add(file->config_path);
    if (file->encoder_keys)
        log_note("%d keys for text encoders are left out", file->encoder_keys);
    return true;
}

void lora_protect_weights(const TensorFiles *weights) {
    for (int64_t i = 0; i < tensor_files_count(weights); i++)
        inputs_add(tensor_files_at(weights, i)->path);
}

bool lora_check_sizes(ModelSource *model, const AdapterFile *file, Error *error) {
    const TensorFiles *weights = model ? model_source_tensors_if_any(model, "transformer") : NULL;
    if (weights) {
        lora_protect_weights(weights);
        return adapter_file_check_weights(file, weights, error);
    }
    TransformerConfig config;
    return adapter_check_published(file, error) &&
           (!model || !file->size ||
            (model_source_transformer(model, &config, error) &&
             (config.width == file->size->width ||
              fail(error, "%s does not fit %s: it is for %s; " REMEDY_OWN_MODEL,
                   tensor_files_label(file->tensors), model_source_name(model), file->size->title))));
}

bool lora_choose_type(const LoraSettings *settings, DType *type) {
    if (!strcmp(settings->precision, "auto"))
        return false;
    *type = !strcmp(settings->precision, "bf16")   ? DTYPE_BF16
            : !strcmp(settings->precision, "fp16") ? DTYPE_F16
                                                   : DTYPE_F32;
    return true;
}

bool lora_prepare_output(const char *path, FileKind kind, Error *error) {
    if (path_is_directory(path) || path_has_suffix(path, "/"))
        return fail_usage(error, "%s is a folder; name the file to write, ending in .safetensors", path);
    return output_check(path, kind, error) && directory_create_above(path, error);
}
