#include "model_files/separate_parts.h"

#include "base/files.h"
#include "base/memory.h"
#include "models/family.h"

// Families number their encoders differently. Of the folders in which they keep this one, a pipeline that has
// several has it in the last: text_encoder_3 before text_encoder_2. NULL if `path` has none of them.
static const char *last_folder(const char *path, PartKind part, bool of_tokenizer) {
    const char *last = NULL;
    for (int i = 0; families[i]; i++) {
        const FamilyEncoder *encoder = family_encoder(families[i], part);
        const char *name = !encoder ? NULL : of_tokenizer ? encoder->tokenizer_folder : encoder->folder;
        if (name && directory_has(path, name) && (!last || strcmp(name, last) > 0))
            last = name;
    }
    return last;
}

char *find_part_folder(const ModelLocation *location, PartKind part, const char *name) {
    if (location->is_file)
        return path_directory(location->path);
    const char *last = last_folder(location->path, part, false);
    name = last ? last : name;
    return directory_has(location->path, name) ? path_join(location->path, name)
                                               : string_copy(location->path);
}

// Of the vocabulary in a folder's tokenizer.json: a BPE's is an object, and a Unigram's an array.
static json_type vocabulary_type(const char *directory) {
    AUTO_FREE char *path = path_join(directory, "tokenizer.json");
    JsonFile file;
    Error absent;
    const json_t *vocabulary = json_file_load(path, &file, &absent)
                                   ? json_object_get(json_object_get(file.root, "model"), "vocab")
                                   : NULL;
    json_type type = vocabulary ? json_typeof(vocabulary) : JSON_NULL;
    json_file_close(&file);
    return type;
}

static bool has_bpe(const char *parent, const char *folder) {
    AUTO_FREE char *directory = path_join(parent, folder);
    return directory_has(directory, "vocab.json") || vocabulary_type(directory) == JSON_OBJECT;
}

// A damaged tokenizer.json that lies alone counts, so that it is named when it is read.
static bool has_unigram(const char *directory) {
    return directory_has(directory, "tokenizer.json") &&
           (!has_bpe(directory, ".") || vocabulary_type(directory) == JSON_ARRAY);
}

// Whether some family keeps another encoder's tokenizer in a folder of this name.
static bool is_ambiguous(const char *folder, PartKind part) {
    for (int i = 0; families[i]; i++)
        for (const FamilyEncoder *encoder = families[i]->encoders; encoder->folder; encoder++)
            if (encoder->part != part && !strcmp(encoder->tokenizer_folder, folder))
                return true;
    return false;
}

// The folder for this encoder's tokenizer; "" for `path` itself; or NULL.
static const char *tokenizer_folder(const char *path, PartKind encoder) {
    const TokenizerForm *form = &model_parts[encoder].tokenizer;
    for (int i = 0; i < COUNT_OF(form->comfy_folders) && form->comfy_folders[i]; i++)
        if (directory_has(path, form->comfy_folders[i]))
            return form->comfy_folders[i];
    const char *folder = last_folder(path, encoder, true);
    if (folder && (!is_ambiguous(folder, encoder) || has_bpe(path, folder) == form->is_bpe))
        return folder;
    // Loose files are taken for the stand-in's.
    return !form->stand_in && (form->is_bpe ? has_bpe(path, ".") : has_unigram(path)) ? "" : NULL;
}

bool find_tokenizer_folder(const ModelLocation *location, PartKind encoder, char **directory, Error *error) {
    const char *folder = tokenizer_folder(location->path, encoder);
    *directory = !folder ? NULL : folder[0] ? path_join(location->path, folder) : string_copy(location->path);
    for (PartKind other = PART_FIRST_TEXT; !folder && other < PART_TOKENIZER; other++)
        folder = tokenizer_folder(location->path, other);
    return folder || fail(error,
                          "--tokenizer %s has no tokenizer; give a ComfyUI checkout, a diffusers folder, or "
                          "a folder with a tokenizer.json, or CLIP's vocab.json and merges.txt",
                          location->name);
}

char *find_tokenizers_above(const char *file) {
    char *folder = path_directory(file);
    while (!directory_has(folder, "comfy/sd1_tokenizer") && !has_bpe(folder, "tokenizer")) {
        char *parent = strcmp(folder, "/") ? path_directory(folder) : NULL;
        free(folder);
        if (!parent)
            return NULL;
        folder = parent;
    }
    return folder;
}
