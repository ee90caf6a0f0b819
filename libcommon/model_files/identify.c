#include "model_files/identify.h"

#include "base/files.h"
#include "base/memory.h"

// `*family` is NULL, or what an earlier file has shown.
static bool read_class(const ModelLocation *model, const JsonFile *file, const Family **family,
                       Error *error) {
    const char *name = NULL;
    if (!json_file_string(file, "model_type", JSON_OPTIONAL, &name, error) ||
        !json_file_string(file, "_class_name", JSON_OPTIONAL, &name, error))
        return false;
    if (!name)
        return true;
    const Family *found = family_by_class(name);
    if (!found) {
        AUTO_FREE char *classes = NULL;
        for (int i = 0; families[i]; i++)
            string_join(&classes, " or ", families[i]->classes[0]);
        return fail(error, "--model %s is a %.100s, which is not supported; give a %s model (%s)",
                    model->name, name, family_titles(), classes);
    }
    if (*family && found != *family)
        return fail(error, "%s describes a %s, but the folder is %s's; use parts of one model", file->path,
                    name, (*family)->title);
    *family = found;
    return true;
}

// A pipeline that was saved without a part has [null, null] for it.
static void find_unlisted(const JsonFile *index, PipelineFolder *folder) {
    for (const FamilyEncoder *encoder = folder->family->encoders; encoder->folder; encoder++) {
        const json_t *entry = json_object_get(index->root, encoder->folder);
        entry = json_is_array(entry) ? json_array_get(entry, 0) : entry;
        folder->is_unlisted[encoder->part] = encoder->is_optional && (!entry || json_is_null(entry));
    }
}

bool identify_folder(const ModelLocation *model, PipelineFolder *folder, Error *error) {
    static const char *const files[] = {"model_index.json", "transformer/config.json", "config.json"};
    *folder = (PipelineFolder){0};
    bool ok = true;
    // Beside transformer/, a config.json is a training run's.
    int count = directory_has(model->path, files[1]) ? 2 : COUNT_OF(files);
    for (int i = 0; ok && i < count; i++) {
        if (!directory_has(model->path, files[i]))
            continue;
        AUTO_FREE char *path = path_join(model->path, files[i]);
        JsonFile file;
        ok = json_file_load(path, &file, error) && read_class(model, &file, &folder->family, error);
        if (ok && i == 0 && folder->family)
            find_unlisted(&file, folder);
        json_file_close(&file);
    }
    folder->family = folder->family ? folder->family : families[0];
    return ok;
}

static bool check_is_no_part(const ModelLocation *location, const TensorFiles *files, Error *error) {
    const Part *first = NULL;
    AUTO_FREE char *flags = NULL;
    for (const Part *part = model_parts; part < model_parts + PART_COUNT; part++) {
        bool has_marker = false;
        for (int i = 0; i < COUNT_OF(part->markers) && part->markers[i]; i++)
            has_marker = has_marker || tensor_files_mention(files, part->markers[i]);
        if (!has_marker || (first && strcmp(part->markers[0], first->markers[0]) != 0))
            continue;
        first = first ? first : part;
        string_join(&flags, " or ", part->flag);
    }
    return !first || fail(error, "%s %s is a %s; give it to %s", location->flag, location->name,
                          first->short_title, flags);
}

// Fails if a piece of a tensor's name shows what else the file is.
static bool check_is_nothing_else(const ModelLocation *location, const TensorFiles *files, Error *error) {
    static const char *const unsupported[][2] = {{"input_blocks.", "a UNet, as in SD 1.5 and SDXL"},
                                                 {"distilled_guidance_layer.", "Chroma"},
                                                 {"double_stream_modulation", "FLUX.2"},
                                                 {"controlnet", "a ControlNet"}};
    if (tensor_files_mention(files, "lora"))
        return fail(error, "%s %s is an adapter; give it to --init-lora, dit-validate or dit-lora",
                    location->flag, location->name);
    for (int i = 0; i < COUNT_OF(unsupported); i++)
        if (tensor_files_mention(files, unsupported[i][0]))
            return fail(error, "%s %s is %s, which is not supported; give a %s model", location->flag,
                        location->name, unsupported[i][1], family_titles());
    return check_is_no_part(location, files, error);
}

bool identify_file(const ModelLocation *model, const TensorFiles *files, const Family **family,
                   Error *error) {
    for (int i = 0; (*family = families[i]); i++) {
        const char *const *marker = (*family)->markers;
        while (*marker && tensor_files_find(files, *marker))
            marker++;
        if (!*marker)
            return true;
    }
    return check_is_nothing_else(model, files, error) &&
           fail(
               error,
               "--model %s holds no whole %s transformer; give a file such as %s.safetensors, or a diffusers "
               "folder",
               model->name, family_titles(), families[0]->variants->name);
}

bool check_part_file(const ModelLocation *location, const TensorFiles *files, PartKind kind, Error *error) {
    const Part *part = &model_parts[kind];
    if (!tensor_files_mention(files, part->markers[0]))
        return check_is_nothing_else(location, files, error);
    // Two encoders whose outputs lie side by side would add up to the right width even if exchanged.
    const TensorInfo *tensor = part->width_tensor ? tensor_files_find(files, part->width_tensor) : NULL;
    for (const Part *other = model_parts; tensor && other < model_parts + PART_COUNT; other++)
        if (other != part && other->width_tensor && !strcmp(other->width_tensor, part->width_tensor) &&
            other->published_width == tensor->count)
            return fail(error, "%s %s is %s; give it to %s", location->flag, location->name, other->title,
                        other->flag);
    return true;
}
