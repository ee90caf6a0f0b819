#include "commands/lora.h"

#include "adapters/files/info.h"
#include "adapters/files/metadata.h"
#include "adapters/files/write.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/inputs.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/tool.h"
#include "commands/lora_arithmetic.h"
#include "commands/lora_files.h"
#include "commands/lora_metadata.h"
#include "model_files/export.h"

#include <dirent.h>
#include <omp.h>

static bool print_info(const LoraSettings *settings, bool has_typed_model, const char *input, Error *error) {
    AdapterFile file = {0};
    ModelSource *model = NULL;
    // A config file's model is for the other tools, and may not be this adapter's.
    bool ok = (!has_typed_model || lora_open_any_model(settings, &model, error)) &&
              adapter_file_open_transformer(input, model ? model_source_family(model) : NULL, &file, error) &&
              lora_check_sizes(model, &file, error);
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
    bool ok = lora_open_any_model(settings, &model, error) &&
              lora_open_adapter(settings, input, model ? model_source_family(model) : NULL, &file, error) &&
              lora_check_sizes(model, &file, error) && lora_prepare_output(output, FILE_ADAPTER, error);
    format.family = file.family;
    if (ok && !lora_choose_type(settings, &format.type))
        format.type = adapter_stored_type(&file);
    json_auto_t *metadata = format.metadata = ok ? adapter_portable_metadata(&file) : NULL;
    if (ok)
        lora_metadata_apply(&settings->metadata, metadata);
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
    lora_protect_weights(export->base.tensors);
    inputs_add(export->base.config->path);
    if (settings->format ? strcmp(settings->format, "diffusers") != 0 : path_has_suffix(path, ".safetensors"))
        return lora_prepare_output(path, FILE_TRANSFORMER, error) &&
               model_export_file(export, model_source_family(source), path, error);
    Hash adapter;
    if (!adapter_file_hash(tensor_files_label(export->adapter->tensors), &adapter, error) ||
        !check_folder_target(path, hash_hex(adapter).text, error))
        return false;
    json_object_set_new(export->metadata, METADATA_MERGED, json_string(hash_hex(adapter).text));
    return model_export_folder(export, path, error);
}

static bool merge(const LoraSettings *settings, const char *input, const char *output, Error *error) {
    AdapterFile file = {0};
    ModelSource *source;
    ModelExport export = {.adapter = &file, .strength = settings->strength};
    export.has_type = lora_choose_type(settings, &export.type);
    bool ok = lora_open_base(settings, &source, error) &&
              model_source_config(source, "transformer", &export.base.config, error) &&
              model_source_tensors(source, "transformer", &export.base.tensors, error) &&
              lora_open_adapter(settings, input, model_source_family(source), &file, error);
    if (ok) {
        AUTO_FREE char *title = model_source_title(source);
        export.metadata = adapter_merged_metadata(&file);
        json_object_set_new(export.metadata, METADATA_BASE_MODEL, json_text(title));
        lora_metadata_apply(&settings->metadata, export.metadata);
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

// A config file's rank and single-file format are those of a training run, and not of this result.
static bool settle_arithmetic(LoraSettings *settings, const Options *options, bool needs_rank, Error *error) {
    const char *command = settings->words.items[0];
    if (settings->rank && !options_typed(options, "rank")) {
        options_unused(options, "rank", "from a config file; type it");
        settings->rank = 0;
    }
    if (settings->format && !strcmp(settings->format, "single-file")) {
        if (options_typed(options, "to"))
            return fail_usage(error,
                              "%s writes an adapter, so --to is diffusers or kohya; for a whole model, use "
                              "merge afterwards",
                              command);
        options_unused(options, "to", "here: only merge writes a whole model");
        settings->format = NULL;
    }
    if (settings->strength == 0)
        return fail_usage(error, "--lora-scale 0 leaves %s nothing to write; give another scale", command);
    return settings->rank || !needs_rank ||
           fail_usage(error, "%s needs the result's rank; give --rank N, such as 32", command);
}

typedef enum { INFO, CONVERT, MERGE, MIX, RESIZE, EXTRACT } Command;

static bool find_command(StringList words, Command *command, Error *error) {
    static const char *const operands[] = {[INFO] = "one file",
                                           [CONVERT] = "an adapter and a path to write",
                                           [MERGE] = "an adapter and a path to write",
                                           [MIX] = "adapters and a path to write",
                                           [RESIZE] = "an adapter and a path to write",
                                           [EXTRACT] = "the tuned model and a path to write"};
    if (words.count == 0)
        return fail_usage(error, "no command was given; use " LORA_COMMANDS);
    int position = name_position(words.items[0], "info|convert|merge|mix|resize|extract");
    if (position < 0)
        return fail_usage(error, "there is no command `%s`; use " LORA_COMMANDS, words.items[0]);
    *command = (Command)position;
    bool has_operands = position == MIX ? words.count >= 3 : words.count == (position == INFO ? 2 : 3);
    return (has_operands && words.items[words.count - 1][0]) ||
           fail_usage(error, "%s takes %s; use " LORA_COMMANDS, words.items[0], operands[position]);
}

bool lora_main(void *opaque, Options *options, Error *error) {
    LoraSettings *settings = opaque;
    StringList words = settings->words;
    Command command;
    if (!find_command(words, &command, error))
        return false;
    if (settings->common.threads)
        omp_set_num_threads((int)settings->common.threads);
    if (command == INFO)
        return print_info(settings, options_typed(options, "model"), words.items[1], error);
    if (settings->strength != 1)
        log_note("the adapter's strength is multiplied by %g", settings->strength);
    if (command >= MIX)
        return settle_arithmetic(settings, options, command != MIX, error) &&
               (command == MIX      ? lora_run_mix
                : command == RESIZE ? lora_run_resize
                                    : lora_run_extract)(settings, error);
    const char *output = words.items[2];
    if (command == MERGE && path_has_suffix(output, ".safetensors"))
        settle_single_file(settings, options);
    if (!(command == MERGE ? merge : convert)(settings, words.items[1], output, error))
        return false;
    log_result(json_pack("{s:o}", "path", json_text(output)), "%s", output);
    return true;
}
