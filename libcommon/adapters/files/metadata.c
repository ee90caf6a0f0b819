#include "adapters/files/metadata.h"

#include "adapters/files/peft_config.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"

#define LAYOUT_KEYS                                                                                   \
    LORA_CONFIG_METADATA "|format|ss_network_module|ss_network_dim|ss_network_alpha|ss_network_args|" \
                         "sshs_model_hash|sshs_legacy_hash|modelspec.hash_sha256|modelspec.hash.sha256"
// kohya and OneTrainer store the names and paths of the dataset's folders under these keys.
#define DATASET_KEYS "ss_datasets|ss_dataset_dirs|ss_reg_dataset_dirs|ot_config"
// The captions' word counts. An adapter keeps them, since front ends take its trigger words from there.
#define CAPTION_KEYS "ss_tag_frequency"

DType adapter_stored_type(const AdapterFile *file) {
    DType type = file->layers[0].parts[LORA_A].type;
    for (int i = 0; i < file->layer_count; i++)
        if (file->layers[i].parts[LORA_A].type != type || file->layers[i].parts[LORA_B].type != type)
            return DTYPE_F32;
    return type;
}

static bool holds_home_path(const char *text) {
    static const char *const homes[] = {"/home/", "/root/", "/Users/", "\\Users\\"};
    for (int i = 0; i < COUNT_OF(homes); i++)
        if (strstr(text, homes[i]))
            return true;
    return false;
}

// kohya records a model's whole path if it does not find the file.
static void shorten_path(json_t *metadata, const char *key) {
    const char *path = json_get_string(metadata, key);
    if (!path || (path[0] != '/' && !strchr(path, '\\')))
        return;
    const char *name = path_name(path), *backslash = strrchr(name, '\\');
    json_object_set_new(metadata, key, json_string(backslash ? backslash + 1 : name));
}

// A title, description or comment was written to be published, so it stays even if it holds a home path.
static json_t *public_metadata(const AdapterFile *file, const char *private_keys) {
    json_t *metadata = tensor_files_copy_metadata(file->tensors), *value;
    shorten_path(metadata, METADATA_BASE_MODEL);
    shorten_path(metadata, "ss_vae_name");
    AUTO_FREE char *left_out = NULL;
    const char *key;
    void *next;
    json_object_foreach_safe(metadata, next, key, value) {
        bool is_stale = name_position(key, LAYOUT_KEYS) >= 0;
        bool is_published = string_starts_with(key, "modelspec.") || !strcmp(key, "ss_training_comment");
        bool is_private = name_position(key, private_keys) >= 0 ||
                          (!is_published && holds_home_path(json_string_value(value)));
        if (is_private && !is_stale)
            string_append(&left_out, "%s%.80s", left_out ? ", " : "", key);
        if (is_private || is_stale)
            json_object_del(metadata, key);
    }
    if (left_out)
        log_note("metadata that tells of private files is left out: %.400s", left_out);
    return metadata;
}

json_t *adapter_portable_metadata(const AdapterFile *file) {
    return public_metadata(file, DATASET_KEYS);
}

json_t *adapter_merged_metadata(const AdapterFile *file) {
    json_t *metadata = public_metadata(file, DATASET_KEYS "|" CAPTION_KEYS);
    const char *architecture = tensor_files_metadata(file->tensors, METADATA_ARCHITECTURE);
    if (architecture && path_has_suffix(architecture, ARCHITECTURE_OF_LORA))
        json_object_set_new(metadata, METADATA_ARCHITECTURE,
                            json_stringn(architecture, strlen(architecture) - strlen(ARCHITECTURE_OF_LORA)));
    return metadata;
}
