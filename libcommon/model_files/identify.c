#include "model_files/identify.h"

#include "base/files.h"
#include "base/memory.h"

#include <string.h>

// `*pipeline` is NULL, or what an earlier file has shown.
static bool read_class(const ModelLocation *model, const JsonFile *file, const Family **pipeline,
                       Error *error) {
    const char *name = NULL;
    if (!json_file_string(file, "model_type", JSON_OPTIONAL, &name, error) ||
        !json_file_string(file, "_class_name", JSON_OPTIONAL, &name, error))
        return false;
    if (!name)
        return true;
    const Family *found = family_by_class(name);
    if (!found)
        return fail(error,
                    "--model %s is a %.100s, which is not supported; give a FLUX.1 or SD3 model "
                    "(FluxPipeline or StableDiffusion3Pipeline)",
                    model->name, name);
    if (*pipeline && found != *pipeline)
        return fail(error, "%s describes a %s, but the folder is %s's; use parts of one model", file->path,
                    name, (*pipeline)->title);
    *pipeline = found;
    return true;
}

// A pipeline that was saved without a part has [null, null] for it.
static bool lists_component(const JsonFile *index, const char *name) {
    const json_t *entry = json_object_get(index->root, name);
    entry = json_is_array(entry) ? json_array_get(entry, 0) : entry;
    return entry && !json_is_null(entry);
}

bool pipeline_identify(const ModelLocation *model, const Family **pipeline, bool *lacks_t5, Error *error) {
    static const char *const files[] = {"model_index.json", "transformer/config.json", "config.json"};
    const Family *found = NULL;
    *lacks_t5 = false;
    bool ok = true;
    // Beside transformer/, a config.json is a training run's.
    int count = directory_has(model->path, files[1]) ? 2 : COUNT_OF(files);
    for (int i = 0; ok && i < count; i++) {
        if (!directory_has(model->path, files[i]))
            continue;
        char *path = path_join(model->path, files[i]);
        JsonFile file;
        ok = json_file_load(path, &file, error) && read_class(model, &file, &found, error);
        if (ok && i == 0 && found && found->t5_is_optional)
            *lacks_t5 = !lists_component(&file, found->text[TEXT_T5].encoder);
        json_file_close(&file);
        free(path);
    }
    *pipeline = found ? found : families[0];
    return ok;
}

#define USE_SUPPORTED "; give a FLUX.1 or SD3 model"

static const char *const part_marks[PART_COUNT] = {[PART_VAE] = "coder.conv_in.",
                                                   [PART_CLIP_L] = "text_model.",
                                                   [PART_CLIP_G] = "text_model.",
                                                   [PART_T5] = "SelfAttention."};

// Fails if a piece of a tensor's name shows what else the file is.
static bool check_is_nothing_else(const ModelLocation *place, const TensorFiles *files, Error *error) {
    const char *const others[][2] = {
        {"lora", "is an adapter; give it to --init-lora, dit-validate or dit-lora"},
        {"input_blocks.", "is a UNet, as in SD 1.5 and SDXL, which is not supported" USE_SUPPORTED},
        {"distilled_guidance_layer.", "is Chroma, which is not supported" USE_SUPPORTED},
        {"double_stream_modulation", "is FLUX.2, which is not supported" USE_SUPPORTED},
        {"controlnet", "is a ControlNet, which is not supported" USE_SUPPORTED},
        {part_marks[PART_VAE], "is a VAE; give it to --vae"},
        {part_marks[PART_CLIP_L], "is a CLIP; give it to --clip-l or --clip-g"},
        {"embeddings.token_embedding.", "is a CLIP; give it to --clip-l or --clip-g"},
        {part_marks[PART_T5], "is a T5; give it to --t5xxl"}};
    for (int i = 0; i < COUNT_OF(others); i++)
        if (tensor_files_mention(files, others[i][0]))
            return fail(error, "%s %s %s", place->flag, place->name, others[i][1]);
    return true;
}

bool pipeline_identify_file(const ModelLocation *model, const TensorFiles *files, const Family **pipeline,
                            Error *error) {
    bool is_sd3 = tensor_files_find(files, "pos_embed.proj.weight");
    *pipeline = families[is_sd3];
    if ((is_sd3 || tensor_files_find(files, "x_embedder.weight")) &&
        tensor_files_find(files, "transformer_blocks.0.norm1_context.linear.weight") &&
        tensor_files_find(files, "norm_out.linear.weight"))
        return true;
    return check_is_nothing_else(model, files, error) &&
           fail(error,
                "--model %s holds no whole FLUX.1 or SD3 transformer; give a file such as "
                "flux1-dev.safetensors, or a diffusers folder",
                model->name);
}

bool pipeline_check_part(const ModelLocation *place, const TensorFiles *files, PartKind kind, Error *error) {
    if (!tensor_files_mention(files, part_marks[kind]))
        return check_is_nothing_else(place, files, error);
    // Exchanged, SD3's two CLIPs would still add up to the right widths.
    enum { CLIP_L_WIDTH = 768, CLIP_G_WIDTH = 1280 };
    const TensorInfo *norm = tensor_files_find(files, "text_model.final_layer_norm.weight");
    bool is_l = kind == PART_CLIP_L;
    return !norm || norm->count != (is_l ? CLIP_G_WIDTH : CLIP_L_WIDTH) ||
           fail(error, "%s %s is CLIP-%s; give it to --clip-%s", place->flag, place->name, is_l ? "G" : "L",
                is_l ? "g" : "l");
}
