#include "model_files/weight_view.h"

#include "base/memory.h"
#include "base/words.h"
#include "model_files/original_transformer.h"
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

// Whether a tensor is the part's, and not of its unused head.
static bool is_kept(const char *name, const char *prefix, const Part *part) {
    return !belongs_elsewhere(name, prefix) &&
           !(part->head_prefix && string_starts_with(name + strlen(prefix), part->head_prefix));
}

static const char *name_in_body(const Part *part, const char *name) {
    bool has_prefix = part->body_prefix && string_starts_with(name, part->body_prefix);
    return has_prefix ? name + strlen(part->body_prefix) : name;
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

#define DECODER_LEVELS "decoder.up."

// From the VAE's names in Black Forest Labs' and Stability's files to diffusers'. Applied in order.
static const char *const vae_renames[][2] = {{".down.", ".down_blocks."},
                                             {".up.", ".up_blocks."},
                                             {".block.", ".resnets."},
                                             {".downsample.", ".downsamplers.0."},
                                             {".upsample.", ".upsamplers.0."},
                                             {".nin_shortcut.", ".conv_shortcut."},
                                             {".norm_out.", ".conv_norm_out."},
                                             {".mid.block_1.", ".mid_block.resnets.0."},
                                             {".mid.block_2.", ".mid_block.resnets.1."},
                                             {".attn_1.norm.", ".attn_1.group_norm."},
                                             {".attn_1.q.", ".attn_1.to_q."},
                                             {".attn_1.k.", ".attn_1.to_k."},
                                             {".attn_1.v.", ".attn_1.to_v."},
                                             {".attn_1.proj_out.", ".attn_1.to_out.0."},
                                             {".mid.attn_1.", ".mid_block.attentions.0."},
                                             {"encoder.quant_conv.", "quant_conv."},
                                             {"decoder.post_quant_conv.", "post_quant_conv."}};

// -1 for a tensor of no such level.
static int decoder_level(const char *name) {
    size_t length = strlen(DECODER_LEVELS);
    bool has_level = string_starts_with(name, DECODER_LEVELS) && strspn(name + length, "0123456789") == 1;
    return has_level ? name[length] - '0' : -1;
}

static char *vae_tensor_name(const char *original, int last_level) {
    char *name = string_copy(original);
    // The publishers number the decoder's levels by their size, and diffusers in running order.
    if (decoder_level(name) >= 0)
        name[strlen(DECODER_LEVELS)] = (char)('0' + last_level - decoder_level(name));
    for (int i = 0; i < COUNT_OF(vae_renames); i++) {
        AUTO_FREE char *before = name;
        name = text_replace(name, vae_renames[i][0], vae_renames[i][1]);
    }
    return name;
}

static bool vae_use_diffusers_names(TensorFiles *files, Error *error) {
    if (!tensor_files_find(files, "encoder.down.0.block.0.conv1.weight"))
        return true;
    int64_t count = tensor_files_count(files);
    int last_level = 0;
    for (int64_t i = 0; i < count; i++)
        last_level = (int)max_i64(last_level, decoder_level(tensor_files_at(files, i)->name));
    TensorInfo *view = NEW(TensorInfo, count);
    for (int64_t i = 0; i < count; i++) {
        TensorInfo *tensor = &view[i];
        *tensor = *tensor_files_at(files, i);
        tensor->name = vae_tensor_name(tensor->name, last_level);
        if (strstr(tensor->name, ".attentions.") && tensor->rank == 4 && tensor->shape[2] == 1 &&
            tensor->shape[3] == 1)
            tensor->rank = 2;
    }
    return tensor_files_replace(files, view, count, error);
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
        tensor.name = string_format("%s%s", omitted_prefix(kind, name), name_in_body(part, name));
        APPEND(view, count, tensor);
    }
    return tensor_files_replace(files, view, count, error) && ok &&
           (kind != PART_TRANSFORMER || transformer_use_diffusers_names(files, error)) &&
           (kind != PART_VAE || vae_use_diffusers_names(files, error));
}
