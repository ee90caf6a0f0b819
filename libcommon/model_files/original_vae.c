#include "model_files/original_vae.h"

#include "base/memory.h"
#include "base/words.h"

#define DECODER_LEVELS "decoder.up."

// Applied in order.
static const char *const replacements[][2] = {{".down.", ".down_blocks."},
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
                                              {".mid.attn_1.", ".mid_block.attentions.0."}};

// -1 for a tensor of no such level.
static int decoder_level(const char *name) {
    size_t length = strlen(DECODER_LEVELS);
    bool has_level = string_starts_with(name, DECODER_LEVELS) && strspn(name + length, "0123456789") == 1;
    return has_level ? name[length] - '0' : -1;
}

static char *diffusers_name(const char *original, int last_level) {
    char *name = string_copy(original);
    // The publishers number the decoder's levels by their size, and diffusers in running order.
    if (decoder_level(name) >= 0)
        name[strlen(DECODER_LEVELS)] = (char)('0' + last_level - decoder_level(name));
    for (int i = 0; i < COUNT_OF(replacements); i++) {
        AUTO_FREE char *before = name;
        name = text_replace(name, replacements[i][0], replacements[i][1]);
    }
    return name;
}

bool vae_use_diffusers_names(TensorFiles *files, Error *error) {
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
        tensor->name = diffusers_name(tensor->name, last_level);
        if (strstr(tensor->name, ".attentions.") && tensor->rank == 4 && tensor->shape[2] == 1 &&
            tensor->shape[3] == 1)
            tensor->rank = 2;
    }
    return tensor_files_replace(files, view, count, error);
}
