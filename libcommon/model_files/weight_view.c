#include "model_files/weight_view.h"

#include "base/memory.h"
#include "model_files/original_transformer.h"
#include "model_files/original_vae.h"
#include "model_files/quantized.h"

// "" if the file has none for this part.
static const char *bundle_prefix(const TensorFiles *files, PartKind kind) {
    for (const char *const *prefix = model_parts[kind].bundle_prefixes; *prefix; prefix++)
        for (int64_t i = 0; i < tensor_files_count(files); i++)
            if (string_starts_with(tensor_files_at(files, i)->name, *prefix))
                return *prefix;
    return "";
}

bool weight_view_is_bundled(const TensorFiles *files, PartKind kind) {
    return *bundle_prefix(files, kind);
}

static bool belongs_elsewhere(const char *name, const char *prefix) {
    for (int kind = 0; !*prefix && kind < PART_COUNT; kind++)
        for (const char *const *other = model_parts[kind].bundle_prefixes; *other; other++)
            if (string_starts_with(name, *other))
                return true;
    return !string_starts_with(name, prefix);
}

// Of the first of the prefixes that the name starts with; or 0.
static size_t prefix_length(const char *name, const char *const *prefixes) {
    while (*prefixes && !string_starts_with(name, *prefixes))
        prefixes++;
    return *prefixes ? strlen(*prefixes) : 0;
}

// Whether a tensor is the part's, and not of its unused head or vision tower.
static bool is_kept(const char *name, const char *prefix, const Part *part) {
    return !belongs_elsewhere(name, prefix) && !prefix_length(name + strlen(prefix), part->unused_prefixes);
}

// T5 has its embedding table under two names, and a file may keep either.
static const char *usual_name(const TensorFiles *files, const char *prefix, const char *name) {
    bool is_only_copy = !strcmp(name, "encoder.embed_tokens.weight") &&
                        !tensor_files_find_format(files, "%sshared.weight", prefix);
    return is_only_copy ? "shared.weight" : name;
}

// transformers 5 saves some encoders without the start of their tensors' names.
static const char *omitted_prefix(PartKind kind, const char *name) {
    bool is_bare = string_starts_with(name, "embeddings.") || string_starts_with(name, "encoder.layers.") ||
                   string_starts_with(name, "final_layer_norm.");
    return is_bare && model_parts[kind].omitted_prefix ? model_parts[kind].omitted_prefix : "";
}

bool weight_view_apply(TensorFiles *files, PartKind kind, Error *error) {
    const char *prefix = bundle_prefix(files, kind);
    const Part *part = &model_parts[kind];
    json_auto_t *declared = tensor_files_parse_metadata(files, "_quantization_metadata");
    TensorInfo *view = NULL;
    int64_t count = 0;
    bool ok = true;
    for (int64_t i = 0; ok && i < tensor_files_count(files); i++) {
        const TensorInfo *tensor = tensor_files_at(files, i);
        ok = !is_kept(tensor->name, prefix, part) || quantized_check_name(tensor, error);
    }
    for (int64_t i = 0; ok && i < tensor_files_count(files); i++) {
        TensorInfo tensor = *tensor_files_at(files, i);
        if (!is_kept(tensor.name, prefix, part) || quantized_is_bookkeeping(tensor.name))
            continue;
        ok = quantized_read_scales(files, declared, prefix, &tensor, error);
        const char *name = usual_name(files, prefix, tensor.name + strlen(prefix));
        tensor.name = string_format("%s%s", omitted_prefix(kind, name),
                                    name + prefix_length(name, part->body_prefixes));
        APPEND(view, count, tensor);
    }
    return tensor_files_replace(files, view, count, error) && ok &&
           (kind != PART_TRANSFORMER || transformer_use_diffusers_names(files, error)) &&
           (kind != PART_VAE || vae_use_diffusers_names(files, error));
}
