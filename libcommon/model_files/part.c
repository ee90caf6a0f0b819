#include "model_files/part.h"

#include "base/files.h"
#include "base/memory.h"

char *part_find(const ModelLocation *place, const char *name) {
    if (place->is_file)
        return path_directory(place->path);
    return directory_has(place->path, name) ? path_join(place->path, name) : string_copy(place->path);
}

char *part_find_t5(const ModelLocation *place) {
    return part_find(place,
                     directory_has(place->path, "text_encoder_3") ? "text_encoder_3" : "text_encoder_2");
}

// Of the vocabulary in a folder's tokenizer.json: CLIP's is an object, and T5's an array.
static json_type vocabulary_type(const char *directory) {
    char *path = path_join(directory, "tokenizer.json");
    JsonFile file;
    Error absent;
    const json_t *vocabulary = json_file_load(path, &file, &absent)
                                   ? json_object_get(json_object_get(file.root, "model"), "vocab")
                                   : NULL;
    json_type type = vocabulary ? json_typeof(vocabulary) : JSON_NULL;
    json_file_close(&file);
    free(path);
    return type;
}

static bool has_clip_tokenizer(const char *parent, const char *folder) {
    char *directory = path_join(parent, folder);
    bool found = directory_has(directory, "vocab.json") || vocabulary_type(directory) == JSON_OBJECT;
    free(directory);
    return found;
}

// A damaged tokenizer.json that lies alone counts, so that it is named when it is read.
static bool has_t5_tokenizer(const char *directory) {
    return directory_has(directory, "tokenizer.json") &&
           (!has_clip_tokenizer(directory, ".") || vocabulary_type(directory) == JSON_ARRAY);
}

// In a checkout, in the portable package around one, or in the checkout's comfy/; or NULL.
static const char *comfy_folder(const char *path, TextEncoderKind kind) {
    static const char *const folders[TEXT_ENCODER_COUNT][4] = {
        [TEXT_CLIP_L] = {"comfy/sd1_tokenizer", "ComfyUI/comfy/sd1_tokenizer", "sd1_tokenizer"},
        [TEXT_T5] = {"comfy/text_encoders/t5_tokenizer", "ComfyUI/comfy/text_encoders/t5_tokenizer",
                     "text_encoders/t5_tokenizer", "comfy/t5_tokenizer"}};
    for (int i = 0; i < COUNT_OF(folders[kind]) && folders[kind][i]; i++)
        if (directory_has(path, folders[kind][i]))
            return folders[kind][i];
    return NULL;
}

// The folder for this tokenizer; "" for the place itself; or NULL. Loose CLIP files are CLIP-L's.
static const char *tokenizer_folder(const char *path, TextEncoderKind kind) {
    if (comfy_folder(path, kind))
        return comfy_folder(path, kind);
    if (kind == TEXT_CLIP_L)
        return directory_has(path, "tokenizer") ? "tokenizer" : has_clip_tokenizer(path, ".") ? "" : NULL;
    if (kind == TEXT_CLIP_G)
        return has_clip_tokenizer(path, "tokenizer_2") ? "tokenizer_2" : NULL;
    if (directory_has(path, "tokenizer_3"))
        return "tokenizer_3";
    if (directory_has(path, "tokenizer_2") && !has_clip_tokenizer(path, "tokenizer_2"))
        return "tokenizer_2";
    return has_t5_tokenizer(path) ? "" : NULL;
}

bool part_find_tokenizer(const ModelLocation *place, TextEncoderKind kind, char **directory, Error *error) {
    const char *folder = tokenizer_folder(place->path, kind);
    *directory = !folder ? NULL : folder[0] ? path_join(place->path, folder) : string_copy(place->path);
    for (TextEncoderKind other = 0; !folder && other < TEXT_ENCODER_COUNT; other++)
        folder = tokenizer_folder(place->path, other);
    return folder || fail(error,
                          "--tokenizer %s has no tokenizer; give a ComfyUI checkout, a diffusers folder, or "
                          "a folder with a tokenizer.json, or CLIP's vocab.json and merges.txt",
                          place->name);
}

char *part_find_tokenizers_above(const char *file) {
    char *folder = path_directory(file);
    while (!directory_has(folder, "comfy/sd1_tokenizer") && !has_clip_tokenizer(folder, "tokenizer")) {
        char *parent = strcmp(folder, "/") ? path_directory(folder) : NULL;
        free(folder);
        if (!parent)
            return NULL;
        folder = parent;
    }
    return folder;
}
