#include "adapters/files/peft_config.h"

#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "text/pattern.h"

#include <math.h>

enum { PEFT_DEFAULT_ALPHA = 8, MAX_OVERRIDES = 4096 };

#define PEFT_CONFIG_FILE "adapter_config.json"

#define READ_KEYS \
    "peft_type|init_lora_weights|r|rank_pattern|lora_alpha|alpha|alpha_pattern|use_rslora|use_dora"
// These matter only in training, or only decide which tensors are saved, and every tensor is checked anyway.
#define IGNORED_KEYS                                                                                      \
    "auto_mapping|base_model_name_or_path|revision|task_type|inference_mode|peft_version|runtime_config|" \
    "target_modules|exclude_modules|layers_to_transform|layers_pattern|modules_to_save|bias|lora_bias|"   \
    "trainable_token_indices|ensure_weight_tying|lora_dropout|fan_in_fan_out|megatron_config|"            \
    "megatron_core|loftq_config|eva_config|corda_config|astra_config|lora_ga_config|velora_config|"       \
    "monteclora_config|qalora_group_size|rank_dropout|module_dropout|rank_dropout_scale|init_weights|"    \
    "decompose_both|decompose_factor|use_effective_conv2d"
// With one of these, a layer does not compute W + scale * B A.
#define VARIANT_KEYS                                                                            \
    "alora_invocation_tokens|use_qalora|use_bdlora|arrow_config|kasa_config|layer_replication|" \
    "target_parameters"
// The other values of init_lora_weights, such as pissa and olora, also change W.
#define PLAIN_INITS "gaussian|eva|orthogonal|mica|nora"

typedef struct {
    Pattern *pattern;
    double value;
} Override;

// A number that regular expressions over the layers' names may override, such as lora_alpha with
// alpha_pattern.
typedef struct {
    double usual;
    Override *overrides;
    int count;
} PeftNumber;

typedef struct {
    JsonFile file; // zeroed if there is no config
    PeftNumber rank, alpha;
} PeftConfig;

static bool read_number(const JsonFile *config, const char *name, const char *patterns, PeftNumber *number,
                        Error *error) {
    const char *key;
    const json_t *value;
    json_object_foreach(json_object_get(config->root, patterns), key, value) {
        AUTO_FREE char *source = string_format("(*LIMIT_MATCH=100000)\\A(?:(.*\\.)?(%s)$)", key);
        Override override = {.value = json_number_value(value)};
        bool ok =
            json_is_number(value) && number->count < MAX_OVERRIDES
                ? pattern_compile(source, false, &override.pattern, error)
                : fail(error, "each pattern must give a number, and there may be %d of them", MAX_OVERRIDES);
        if (!ok)
            return fail_within(error, "%s: %.200s in %s", config->path, key, patterns);
        APPEND(number->overrides, number->count, override);
    }
    return json_file_double(config, name, JSON_OPTIONAL, -1e30, 1e30, &number->usual, error);
}

static void release_number(PeftNumber *number) {
    for (int i = 0; i < number->count; i++)
        pattern_free(number->overrides[i].pattern);
    free(number->overrides);
}

// As in PEFT, the first pattern counts that matches the whole name, or its end after a dot.
static double number_for(const PeftNumber *number, const StoredLayer *layer) {
    for (int i = 0; i < number->count; i++) {
        Span rest = span_of(layer->peft_name), match;
        if (pattern_next(number->overrides[i].pattern, &rest, &match))
            return number->overrides[i].value;
    }
    return number->usual;
}

// Python's truthiness.
static bool is_set(const json_t *value) {
    return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) ||
           json_array_size(value) || json_object_size(value);
}

// dit-validate opens one file many times, and should warn of it once.
static bool is_first_warning(const char *path) {
    static json_t *paths;
    paths = paths ? paths : json_object();
    return !json_object_get(paths, path) && !json_object_set_new_nocheck(paths, path, json_true());
}

static bool check_keys(const JsonFile *file, bool is_lokr, Error *error) {
    const char *own = is_lokr ? "LOKR" : "LORA", *type = own, *key;
    if (!json_file_string(file, "peft_type", JSON_OPTIONAL, &type, error))
        return false;
    if (strcmp(type, own) != 0)
        return fail(
            error,
            "%s has peft_type %.40s, but the tensors are %s's; give a LoRA, DoRA or LoKr with its own config",
            file->path, type, own);
    const char *init = json_get_string(file->root, "init_lora_weights");
    if (init && name_position(init, PLAIN_INITS) < 0 && strcasecmp(init, "gaussian") != 0)
        return fail(error,
                    "%s has init_lora_weights %.40s, so it fits only weights that PEFT has changed; save it "
                    "as a plain LoRA, with save_pretrained's path_initial_model_for_weight_conversion",
                    file->path, init);
    AUTO_FREE char *unknown = NULL;
    const json_t *value;
    json_object_foreach(file->root, key, value) {
        if (is_set(value) && name_position(key, VARIANT_KEYS) >= 0)
            return fail(error, "%s has %s, a variant of LoRA that is not read; give a LoRA or DoRA",
                        file->path, key);
        if (is_set(value) && name_position(key, READ_KEYS "|" IGNORED_KEYS) < 0)
            string_append(&unknown, "%s%.80s", unknown ? ", " : "", key);
    }
    if (unknown && is_first_warning(file->path))
        log_warning("%s has settings that are unknown here, and are not applied: %.400s", file->path,
                    unknown);
    return true;
}

// A pipeline puts its component's name before each key of the config, and a model by itself puts nothing.
static void keep_transformer_settings(JsonFile *file) {
    json_t *own = json_object(), *value;
    const char *key;
    json_object_foreach(file->root, key, value) {
        const char *dot = strrchr(key, '.'), *name = dot ? dot + 1 : key;
        if (!adapter_key_is_for_other_model(key) && (dot || !json_object_get(own, name)))
            json_object_set(own, name, value);
    }
    json_decref(file->root);
    file->root = own;
}

static char *config_beside(const char *path) {
    AUTO_FREE char *folder = path_directory(path);
    return directory_has(folder, PEFT_CONFIG_FILE) ? path_join(folder, PEFT_CONFIG_FILE) : NULL;
}

// A folder's config belongs to the file that adapter_file_in finds there, and to any file with PEFT's keys.
char *peft_config_find(const TensorFiles *files) {
    if (tensor_files_metadata(files, LORA_CONFIG_METADATA))
        return NULL;
    const char *path = tensor_files_label(files);
    bool has_peft_keys = tensor_files_mention(files, PEFT_KEY_PREFIX);
    AUTO_FREE char *folder = path_directory(path), *named = adapter_file_in(folder),
                   *target = realpath(path, NULL);
    char *config = has_peft_keys || (named && path_is_same(named, path)) ? config_beside(path) : NULL;
    if (!config && has_peft_keys && target)
        config = config_beside(target);
    return config;
}

static bool read_config(const AdapterFile *adapter, PeftConfig *config, Error *error) {
    const TensorFiles *files = adapter->tensors;
    const char *path = adapter->config_path;
    bool is_lokr = adapter->kind->is_kronecker;
    const char *text = tensor_files_metadata(files, LORA_CONFIG_METADATA), *label = tensor_files_label(files);
    if (!text && !path) {
        if (tensor_files_mention(files, PEFT_KEY_PREFIX) && !tensor_files_mention(files, "alpha") &&
            is_first_warning(label))
            log_warning("%s has PEFT's keys, but no " PEFT_CONFIG_FILE
                        " lies beside it, so its alpha is taken to be its rank",
                        label);
        return true;
    }
    JsonFile *file = &config->file;
    if (!(text ? json_file_parse(label, text, (int64_t)strlen(text), file, error)
               : json_file_load(path, file, error)))
        return false;
    keep_transformer_settings(file);
    return check_keys(file, is_lokr, error) && read_number(file, "r", "rank_pattern", &config->rank, error) &&
           read_number(file, is_lokr ? "alpha" : "lora_alpha", "alpha_pattern", &config->alpha, error);
}

// PEFT's config gives every layer a rank. Elsewhere a LoKr has one only if a factor is a product, and without
// one its alpha means nothing.
static double rank_of(const PeftConfig *config, const StoredLayer *layer) {
    const TensorInfo *const *t = layer->tensors;
    const TensorInfo *down = !layer->kind->is_kronecker ? t[LORA_A]
                             : t[LOKR_W2_B]             ? t[LOKR_W2_B]
                                                        : t[ROLE_W1_B];
    return down ? (double)down->shape[0] : number_for(&config->rank, layer);
}

static bool set_scale(const PeftConfig *config, const char *path, StoredLayer *layer, Error *error) {
    bool has_config = json_object_size(config->file.root) > 0;
    const TensorInfo *a = layer->tensors[LORA_A];
    double rank = rank_of(config, layer), alpha = rank;
    layer->scale = 1;
    if (rank == 0)
        return true;
    if (layer->tensors[ROLE_ALPHA]) {
        if (!tensor_read_number(layer->tensors[ROLE_ALPHA], &alpha, error))
            return false;
        double stated = has_config ? number_for(&config->alpha, layer) : alpha;
        // The tolerance allows for an alpha that is stored in bf16.
        if (fabs(stated - alpha) > fabs(alpha) / 128 && is_first_warning(a->path))
            log_warning("%s: %s is %g, and counts in place of the %g in PEFT's config", a->path,
                        layer->tensors[ROLE_ALPHA]->name, alpha, stated);
    } else if (has_config) {
        double stated_rank = number_for(&config->rank, layer);
        if (stated_rank != 0 && stated_rank != rank)
            return fail(error,
                        "%s: %s has rank %g, but %s says %g, so its strength is unknown; give the adapter "
                        "with the config that it was saved with",
                        a->path, a->name, rank, path ? path : "its " LORA_CONFIG_METADATA, stated_rank);
        alpha = (float)number_for(&config->alpha, layer);
    }
    layer->scale = alpha / (is_set(json_object_get(config->file.root, "use_rslora")) ? sqrt(rank) : rank);
    return true;
}

bool peft_set_scales(const AdapterFile *file, StoredLayers *layers, Error *error) {
    PeftConfig config = {.alpha.usual = PEFT_DEFAULT_ALPHA};
    bool ok = read_config(file, &config, error);
    for (int i = 0; ok && i < layers->count; i++)
        ok = set_scale(&config, file->config_path, &layers->items[i], error);
    if (ok && is_set(json_object_get(config.file.root, "use_dora")) && file->kind != &dora_kind)
        ok = fail(error, "%s has no magnitudes, but its config has use_dora; save the DoRA again, whole",
                  tensor_files_label(file->tensors));
    release_number(&config.rank);
    release_number(&config.alpha);
    json_file_close(&config.file);
    return ok;
}
