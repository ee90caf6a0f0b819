#include "model_files/original_vae.h"

#include "base/memory.h"
#include "base/words.h"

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

// Frees `name`.
static char *apply_renames(char *name, const char *const (*renames)[2], int count) {
    for (int i = 0; i < count; i++) {
        AUTO_FREE char *before = name;
        name = text_replace(name, renames[i][0], renames[i][1]);
    }
    return name;
}

static char *vae_tensor_name(const char *original, int last_level) {
    char *name = string_copy(original);
    // The publishers number the decoder's levels by their size, and diffusers in running order.
    if (decoder_level(name) >= 0)
        name[strlen(DECODER_LEVELS)] = (char)('0' + last_level - decoder_level(name));
    return apply_renames(name, vae_renames, COUNT_OF(vae_renames));
}

static bool rename_autoencoder_kl(TensorFiles *files, Error *error) {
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

// Qwen-Image's files have the names of Wan 2.1's VAE, and Qwen-Image 2.1's those of Wan 2.2's.
static const char *const wan_renames[][2] = {{"coder.conv1.", "coder.conv_in."},
                                             {".head.0.", ".norm_out."},
                                             {".head.2.", ".conv_out."},
                                             {".middle.0.", ".mid_block.resnets.0."},
                                             {".middle.1.", ".mid_block.attentions.0."},
                                             {".middle.2.", ".mid_block.resnets.1."},
                                             {".residual.0.", ".norm1."},
                                             {".residual.2.", ".conv1."},
                                             {".residual.3.", ".norm2."},
                                             {".residual.6.", ".conv2."},
                                             {".shortcut.", ".conv_shortcut."},
                                             {"encoder.downsamples.", "encoder.down_blocks."}};

// If `*text` starts with `start` and a number, takes both off.
static bool take_numbered(const char **text, const char *start, long *number) {
    size_t length = strlen(start), digits;
    if (!string_starts_with(*text, start) || !(digits = strspn(*text + length, "0123456789")) || digits > 3)
        return false;
    *number = strtol(*text + length, NULL, 10);
    *text += length + digits;
    return true;
}

// Wan 2.2 has a list of blocks for each level, which ends with its resampler. Wan 2.1 has one list for all
// levels, as diffusers has in the encoder only. `per_level` is how many of that list make one of the
// decoder's.
static char *wan_block_name(const char *name, long per_level) {
    const char *rest = name;
    long outer, inner;
    bool is_resampler = strstr(name, ".resample.") || strstr(name, ".time_conv.");
    if (take_numbered(&rest, "encoder.downsamples.", &outer) && take_numbered(&rest, ".downsamples.", &inner))
        return is_resampler ? string_format("encoder.down_blocks.%ld.downsampler%s", outer, rest)
                            : string_format("encoder.down_blocks.%ld.resnets.%ld%s", outer, inner, rest);
    rest = name;
    if (!take_numbered(&rest, "decoder.upsamples.", &outer))
        return string_copy(name);
    bool is_nested = take_numbered(&rest, ".upsamples.", &inner);
    long level = is_nested ? outer : outer / per_level;
    if (is_resampler)
        return string_format("decoder.up_blocks.%ld.%s%s", level, is_nested ? "upsampler" : "upsamplers.0",
                             rest);
    return string_format("decoder.up_blocks.%ld.resnets.%ld%s", level, is_nested ? inner : outer % per_level,
                         rest);
}

static bool rename_wan(TensorFiles *files, Error *error) {
    long per_level = 1;
    while (tensor_files_find_format(files, "decoder.upsamples.%ld.residual.0.gamma", per_level - 1))
        per_level++;
    int64_t count = tensor_files_count(files);
    TensorInfo *view = NEW(TensorInfo, count);
    for (int64_t i = 0; i < count; i++) {
        view[i] = *tensor_files_at(files, i);
        const char *name = view[i].name;
        if (string_starts_with(name, "conv1.") || string_starts_with(name, "conv2."))
            view[i].name = string_format("%squant_conv%s", name[4] == '1' ? "" : "post_", strchr(name, '.'));
        else
            view[i].name = apply_renames(wan_block_name(name, per_level), wan_renames, COUNT_OF(wan_renames));
    }
    return tensor_files_replace(files, view, count, error);
}

bool vae_use_diffusers_names(TensorFiles *files, Error *error) {
    if (tensor_files_find(files, "encoder.middle.0.residual.0.gamma"))
        return rename_wan(files, error);
    return !tensor_files_find(files, "encoder.down.0.block.0.conv1.weight") ||
           rename_autoencoder_kl(files, error);
}
