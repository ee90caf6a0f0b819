// Hashes that are quick to take, and change with a component's files.
#include "base/memory.h"
#include "model_files/components.h"
#include "model_files/model_folder.h"
#include "model_files/weight_files.h"

// Keys that say where, as what or by which library version it was saved are left out, and those about an
// unused head or vision tower.
static void hash_config(const Component *component, Hasher *hasher) {
    bool has_unused = model_parts[component->part].unused_prefixes[0];
    json_t *text_half = has_unused ? json_object_get(component->config.root, "text_config") : NULL;
    json_auto_t *kept = json_copy(json_is_object(text_half) ? text_half : component->config.root);
    if (has_unused) {
        json_object_del(kept, "architectures");
        json_object_del(kept, "tie_word_embeddings");
    }
    json_object_del(kept, "_name_or_path");
    json_object_del(kept, MODEL_VARIANT_KEY);
    json_object_del(kept, "_diffusers_version");
    json_object_del(kept, "transformers_version");
    AUTO_FREE char *text = memory_required(json_dumps(kept, JSON_COMPACT | JSON_SORT_KEYS));
    hasher_add_string(hasher, text);
}

static bool add_file(const char *path, Hasher *hasher, Error *error) {
    Hash hash;
    if (!hash_file(path, &hash, error))
        return false;
    hasher_add(hasher, &hash, sizeof hash);
    return true;
}

static bool hash_tokenizer(ModelSource *source, const Component *component, Hasher *hasher, Error *error) {
    const TokenizerFiles *files;
    if (!model_source_tokenizer(source, component->name, &files, error) ||
        !add_file(files->path, hasher, error) ||
        (files->merges_path && !add_file(files->merges_path, hasher, error)))
        return false;
    // Beside vocab.json, the config lists the added tokens.
    const TokenizerForm *form = &model_parts[component->part].tokenizer;
    if (!form->needs_config && !(form->is_byte_level && files->merges_path))
        return true;
    AUTO_FREE char *config = component_file(component, "tokenizer_config.json", error);
    return config && add_file(config, hasher, error);
}

static bool hash_component(ModelSource *source, const Component *component, bool weights_only, Hasher *hasher,
                           Error *error) {
    if (component->kind == COMPONENT_TOKENIZER)
        return hash_tokenizer(source, component, hasher, error);
    bool is_network = component->kind == COMPONENT_NETWORK;
    bool skips_config = weights_only && is_network;
    const JsonFile *config;
    if (!skips_config && !model_source_config(source, component->name, &config, error))
        return false;
    skips_config = skips_config || component->has_inferred_config;
    if (!skips_config)
        hash_config(component, hasher);
    const TensorFiles *files;
    return !is_network || !component->location ||
           (model_source_tensors(source, component->name, &files, error) &&
            weight_files_hash(files, skips_config, hasher, error));
}

static bool fingerprint_of(ModelSource *source, const char *name, bool weights_only, Hash *fingerprint,
                           Error *error) {
    Component *component;
    Hasher *hasher = hasher_new();
    bool ok = component_locate(source, name, &component, error) &&
              hash_component(source, component, weights_only, hasher, error);
    *fingerprint = hasher_finish(hasher);
    return ok;
}

bool model_source_fingerprint(ModelSource *source, const char *name, Hash *fingerprint, Error *error) {
    return fingerprint_of(source, name, false, fingerprint, error);
}

bool model_source_weights_fingerprint(ModelSource *source, const char *name, Hash *fingerprint,
                                      Error *error) {
    return fingerprint_of(source, name, true, fingerprint, error);
}

void model_source_add_borrowed_config(ModelSource *source, const char *name, Hash *hash) {
    Component *component;
    Error absent;
    if (!component_locate(source, name, &component, &absent) || !component->has_borrowed_config)
        return;
    Hasher *hasher = hasher_new();
    hasher_add(hasher, hash, sizeof *hash);
    hash_config(component, hasher);
    *hash = hasher_finish(hasher);
}
