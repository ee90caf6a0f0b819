#include "commands/lora.h"

#include "adapters/files/family.h"
#include "adapters/files/info.h"
#include "adapters/files/metadata.h"
#include "adapters/files/write.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/inputs.h"
#include "base/log.h"
#include "base/memory.h"
#include "cache-format/cache.h"
#include "checkpoint/output.h"
#include "cli/tool.h"
#include "model_files/export.h"
#include "model_files/source.h"

#include <dirent.h>
#include <omp.h>

static bool open_adapter(const LoraSettings *settings, const char *path, const ModelSource *model,
                         AdapterFile *file, Error *error) {
    if (!adapter_file_open_transformer(path, model ? model_source_family(model) : NULL, file, error) ||
        (!settings->transformer_only && !adapter_file_check_no_encoder_keys(file, error)))
        return false;
    inputs_add(tensor_files_label(file->tensors));
    inputs_add(file->config_path);
    if (file->encoder_keys)
        log_note("%d keys for text encoders are left out", file->encoder_keys);
    if (settings->strength != 1)
        log_note("the adapter's strength is multiplied by %g", settings->strength);
    return true;
}

// Protects each file of the weights from being overwritten: --model may be a hub id or an index of shards.
static void add_to_inputs(const TensorFiles *weights) {
    for (int64_t i = 0; i < tensor_files_count(weights); i++)
        inputs_add(tensor_files_at(weights, i)->path);
}

// For auto, it gives false and leaves the type as it is.
static bool choose_type(const LoraSettings *settings, DType *type) {
    if (!strcmp(settings->precision, "auto"))
        return false;
    *type = !strcmp(settings->precision, "bf16")   ? DTYPE_BF16
            : !strcmp(settings->precision, "fp16") ? DTYPE_F16
                                                   : DTYPE_F32;
    return true;
}

static bool check_file_target(const char *path, FileKind kind, Error *error) {
    if (path_is_directory(path) || path_has_suffix(path, "/"))
        return fail_usage(error, "%s is a folder; name the file to write, ending in .safetensors", path);
    return output_check(path, kind, error);
}

// Without --model, `*model` is NULL.
static bool open_any_model(const LoraSettings *settings, ModelSource **model, Error *error) {
    *model = NULL;
    return !settings->model || model_source_open(&(ModelOptions){.model = settings->model}, model, error);
}

// Against the model's weights if it has any, and otherwise against the published sizes.
static bool check_sizes(ModelSource *model, const AdapterFile *file, Error *error) {
    const TensorFiles *weights = model ? model_source_tensors_if_any(model, "transformer") : NULL;
    if (weights) {
        add_to_inputs(weights);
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

static bool print_info(const LoraSettings *settings, bool has_typed_model, const char *input, Error *error) {
    AdapterFile file = {0};
    ModelSource *model = NULL;
    // A config file's model is for the other tools, and may not be this adapter's.
    bool ok = (!has_typed_model || open_any_model(settings, &model, error)) &&
              adapter_file_open_transformer(input, model ? model_source_family(model) : NULL, &file, error) &&
              check_sizes(model, &file, error);
    if (ok)
        adapter_print_info(&file);
    adapter_file_close(&file);
    model_source_close(model);
    return ok;
}

static bool convert(const LoraSettings *settings, const char *input, const char *output, Error *error) {
    if (!settings->format || !strcmp(settings->format, "single-file"))
        return fail_usage(error, "convert needs --to diffusers or --to kohya; for a whole model, use merge");
    AdapterFile file = {0};
    ModelSource *model;
    AdapterFormat format = {.layout = strcmp(settings->format, "kohya") ? LAYOUT_DIFFUSERS : LAYOUT_KOHYA};
    bool ok = open_any_model(settings, &model, error) && open_adapter(settings, input, model, &file, error) &&
              check_sizes(model, &file, error) && check_file_target(output, FILE_ADAPTER, error) &&
              directory_create_above(output, error);
    format.family = file.family;
    if (ok && !choose_type(settings, &format.type))
        format.type = adapter_stored_type(&file);
    ok = ok && adapter_convert(&file, format, settings->strength, output, error);
    adapter_file_close(&file);
    model_source_close(model);
    return ok;
}

#define METADATA_MERGED "dit_merged_adapter"

static bool holds_merge_of(const char *weights_path, const char *adapter_hash) {
    TensorFiles *weights;
    const char *merged = tensor_files_open(weights_path, &weights, &(Error){0})
                             ? tensor_files_metadata(weights, METADATA_MERGED)
                             : NULL;
    bool holds = merged && !strcmp(merged, adapter_hash);
    tensor_files_close(weights);
    return holds;
}

// The name of something in the folder that a merge does not write, which the caller frees; or NULL. Hidden
// files belong to git, to a file manager, or to a merge that was cut off.
static char *find_other_entry(const char *path) {
    DIR *folder = opendir(path);
    char *other = NULL;
    for (const struct dirent *entry; folder && !other && (entry = readdir(folder));)
        if (entry->d_name[0] != '.' && strcmp(entry->d_name, MODEL_WEIGHTS_FILE) != 0 &&
            strcmp(entry->d_name, MODEL_CONFIG_FILE) != 0)
            other = string_copy(entry->d_name);
    if (folder)
        closedir(folder);
    return other;
}

// An earlier merge of the same adapter is replaced, so that one which was cut off can be run again.
static bool check_folder_target(const char *path, const char *adapter_hash, Error *error) {
    if (!output_check_folder(path, error))
        return false;
    // Loaders would prefer either of these to the merged file.
    if (directory_has(path, "transformer") || directory_has(path, MODEL_WEIGHTS_FILE ".index.json"))
        return fail_usage(error, "%s already holds a model; name a new folder", path);
    AUTO_FREE char *weights = path_join(path, MODEL_WEIGHTS_FILE),
                   *config = path_join(path, MODEL_CONFIG_FILE);
    bool is_own = holds_merge_of(weights, adapter_hash);
    AUTO_FREE char *other = is_own || tool_may_overwrite() ? NULL : find_other_entry(path);
    return (!other ||
            fail_usage(error, "%s holds other things, such as %s; name a new folder, or add --overwrite",
                       path, other)) &&
           output_check_own(weights, is_own, error) && output_check_own(config, is_own, error);
}

static bool write_merged(const LoraSettings *settings, ModelSource *source, const ModelExport *export,
                         const char *path, Error *error) {
    add_to_inputs(export->base.tensors);
    inputs_add(export->base.config->path);
    if (settings->format ? strcmp(settings->format, "diffusers") != 0 : path_has_suffix(path, ".safetensors"))
        return check_file_target(path, FILE_TRANSFORMER, error) && directory_create_above(path, error) &&
               model_export_file(export, model_source_family(source), path, error);
    Hash adapter;
    if (!adapter_file_hash(tensor_files_label(export->adapter->tensors), &adapter, error) ||
        !check_folder_target(path, hash_hex(adapter).text, error))
        return false;
    json_object_set_new(export->metadata, METADATA_MERGED, json_string(hash_hex(adapter).text));
    return model_export_folder(export, path, error);
}

// A cache, if there is one, may know which variant the model is. The merge records that.
static bool open_base(const LoraSettings *settings, ModelSource **source, Error *error) {
    const char *folder = settings->common.cache;
    Error unreadable;
    Cache *cache =
        settings->model && cache_exists(folder) ? cache_open(folder, CACHE_READ, &unreadable) : NULL;
    bool ok = model_source_open_recalled(&(ModelOptions){.model = settings->model},
                                         cache ? cache_settings(cache) : NULL, folder, source, error);
    cache_close(cache);
    return ok;
}

static bool merge(const LoraSettings *settings, const char *input, const char *output, Error *error) {
    AdapterFile file = {0};
    ModelSource *source;
    ModelExport export = {.adapter = &file, .strength = settings->strength};
    export.has_type = choose_type(settings, &export.type);
    bool ok = open_base(settings, &source, error) &&
              model_source_config(source, "transformer", &export.base.config, error) &&
              model_source_tensors(source, "transformer", &export.base.tensors, error) &&
              open_adapter(settings, input, source, &file, error);
    if (ok) {
        AUTO_FREE char *title = model_source_title(source);
        export.metadata = adapter_merged_metadata(&file);
        json_object_set_new(export.metadata, METADATA_BASE_MODEL, json_text(title));
    }
    ok = ok && write_merged(settings, source, &export, output, error);
    json_decref(export.metadata);
    adapter_file_close(&file);
    model_source_close(source);
    return ok;
}

// A config file's save_format is that of the run's adapter, so only the flag makes a folder of such a name.
static void settle_single_file(LoraSettings *settings, const Options *options) {
    if (!settings->format || !strcmp(settings->format, "single-file") ||
        (!strcmp(settings->format, "diffusers") && options_typed(options, "to")))
        return;
    options_unused(options, "to", "here: merge writes a whole model, and convert writes an adapter");
    settings->format = NULL;
}

bool lora_main(void *opaque, Options *options, Error *error) {
    enum { INFO, CONVERT, MERGE };
    LoraSettings *settings = opaque;
    StringList words = settings->words;
    if (words.count == 0)
        return fail_usage(error, "no command was given; use " LORA_COMMANDS);
    int command = name_position(words.items[0], "info|convert|merge");
    if (command < 0)
        return fail_usage(error, "there is no command `%s`; use " LORA_COMMANDS, words.items[0]);
    if (words.count != (command == INFO ? 2 : 3) || !words.items[words.count - 1][0])
        return fail_usage(error, "%s takes %s; use " LORA_COMMANDS, words.items[0],
                          command == INFO ? "one file" : "an adapter and a path to write");
    if (settings->common.threads)
        omp_set_num_threads((int)settings->common.threads);
    if (command == INFO)
        return print_info(settings, options_typed(options, "model"), words.items[1], error);
    const char *output = words.items[2];
    if (command == MERGE && path_has_suffix(output, ".safetensors"))
        settle_single_file(settings, options);
    if (!(command == MERGE ? merge : convert)(settings, words.items[1], output, error))
        return false;
    log_result(json_pack("{s:o}", "path", json_text(output)), "%s", output);
    return true;
}
