#include "models/source.h"

#include "base/files.h"
#include "base/memory.h"
#include "models/builtin.h"
#include "models/place.h"
#include "models/weight_files.h"

#include <assert.h>

typedef enum { PLACE_MODEL, PLACE_VAE, PLACE_T5, PLACE_CLIP, PLACE_TOKENIZER, PLACE_COUNT } PlaceKind;

static const struct {
    const char *flag, *key;
    size_t offset;
} place_kinds[PLACE_COUNT] = {{"--model", "model", offsetof(ModelOptions, model)},
                              {"--vae", "vae", offsetof(ModelOptions, vae)},
                              {"--t5xxl", "t5xxl", offsetof(ModelOptions, t5xxl)},
                              {"--clip-l", "clip_l", offsetof(ModelOptions, clip_l)},
                              {"--tokenizer", "tokenizer", offsetof(ModelOptions, tokenizer)}};

enum { COMPONENT_COUNT = 7, MAX_COMPONENT_FILES = 2 };

typedef struct {
    const char *name;
    PlaceKind override;
    const char *config;                     // or NULL
    const char *weight_stem;                // or NULL
    const char *files[MAX_COMPONENT_FILES]; // of a tokenizer
} ComponentKind;

static const ComponentKind component_kinds[COMPONENT_COUNT] = {
    {"transformer", PLACE_MODEL, "config.json", "diffusion_pytorch_model", {NULL}},
    {"vae", PLACE_VAE, "config.json", "diffusion_pytorch_model", {NULL}},
    {"text_encoder", PLACE_CLIP, "config.json", "model", {NULL}},
    {"text_encoder_2", PLACE_T5, "config.json", "model", {NULL}},
    {"scheduler", PLACE_MODEL, "scheduler_config.json", NULL, {NULL}},
    {"tokenizer", PLACE_TOKENIZER, NULL, NULL, {"vocab.json", "merges.txt"}},
    {"tokenizer_2", PLACE_TOKENIZER, NULL, NULL, {"tokenizer.json"}}};

typedef struct {
    const ComponentKind *kind;
    Place *place;    // NULL until it is located, and for a part of a built-in model
    char *directory; // for a lone file, the one it lies in
    JsonFile config;
    TensorFiles *tensors;
    char *paths[MAX_COMPONENT_FILES];
} Component;

struct ModelSource {
    Place places[PLACE_COUNT];
    json_t *builtin; // or NULL
    Component components[COMPONENT_COUNT];
};

static bool load_json_in(const char *directory, const char *name, JsonFile *file, Error *error) {
    char *path = path_join(directory, name);
    bool ok = json_file_load(path, file, error);
    free(path);
    return ok;
}

// Any one of these files may be absent, but each that is there must be FLUX.1's.
static bool check_family(const Place *model, Error *error) {
    static const char *const files[] = {"model_index.json", "transformer/config.json", "config.json"};
    static const char *const classes[] = {"FluxPipeline", "FluxImg2ImgPipeline", "FluxInpaintPipeline",
                                          "FluxTransformer2DModel"};
    bool ok = true;
    // Beside transformer/, a config.json is a training run's.
    int count = COUNT_OF(files) - directory_has(model->path, files[1]);
    for (int i = 0; ok && i < count; i++) {
        if (!directory_has(model->path, files[i]))
            continue;
        JsonFile file;
        const char *found = NULL;
        ok = load_json_in(model->path, files[i], &file, error) &&
             json_file_string(&file, "model_type", JSON_OPTIONAL, &found, error) &&
             json_file_string(&file, "_class_name", JSON_OPTIONAL, &found, error);
        for (int j = 0; found && j < COUNT_OF(classes); j++)
            if (!strcmp(found, classes[j]))
                found = NULL;
        if (ok && found)
            ok = fail(error,
                      "--model %s is a %.100s, which is not supported; give a FLUX.1 model (FluxPipeline)",
                      model->name, found);
        json_file_close(&file);
    }
    return ok;
}

static bool find_model(ModelSource *source, const ModelOptions *options, Error *error) {
    Place *model = &source->places[PLACE_MODEL];
    if (!options->model)
        return fail_usage(error,
                          "no model is named; give --model with a diffusers folder, or a hub id such as "
                          "black-forest-labs/FLUX.1-dev");
    if (options->clip_g)
        return fail_usage(error, "--clip-g is for SD3, and FLUX.1 has no such encoder; leave it out");
    source->builtin = builtin_model_by_name(model->name);
    if (source->builtin)
        return true;
    if (!strncmp(options->model, "sd3", 3) && !strchr(options->model, '/') && !path_exists(options->model))
        return fail(error,
                    "--model %s: SD3 is not supported; the built-in names are flux1-dev and flux1-schnell",
                    options->model);
    if (!place_find(model, error))
        return false;
    if (model->is_file)
        return fail(error,
                    "--model %s is a single file, which this version does not read; give a diffusers folder, "
                    "or a hub id such as black-forest-labs/FLUX.1-dev",
                    model->name);
    return check_family(model, error);
}

bool model_source_open(const ModelOptions *options, ModelSource **source, Error *error) {
    ModelSource *opened = NEW(ModelSource, 1);
    for (int i = 0; i < PLACE_COUNT; i++)
        opened->places[i] = place_new(place_kinds[i].flag,
                                      *(const char *const *)((const char *)options + place_kinds[i].offset));
    for (int i = 0; i < COMPONENT_COUNT; i++)
        opened->components[i].kind = &component_kinds[i];
    bool ok = find_model(opened, options, error);
    if (!ok)
        model_source_close(opened);
    *source = ok ? opened : NULL;
    return ok;
}

void model_source_close(ModelSource *source) {
    if (!source)
        return;
    for (int i = 0; i < COMPONENT_COUNT; i++) {
        Component *component = &source->components[i];
        free(component->directory);
        json_file_close(&component->config);
        tensor_files_close(component->tensors);
        for (int j = 0; j < MAX_COMPONENT_FILES; j++)
            free(component->paths[j]);
    }
    for (int i = 0; i < PLACE_COUNT; i++)
        place_free(&source->places[i]);
    json_decref(source->builtin);
    free(source);
}

const char *model_source_name(const ModelSource *source) {
    return source->places[PLACE_MODEL].name;
}

bool model_source_is_builtin(const ModelSource *source) {
    return source->builtin != NULL;
}

json_t *model_source_to_json(const ModelSource *source) {
    json_t *object = json_object();
    for (int i = 0; i < PLACE_COUNT; i++)
        if (source->places[i].name)
            json_object_set_new(object, place_kinds[i].key, json_text(source->places[i].name));
    return object;
}

void model_options_recall(ModelOptions *options, const json_t *remembered) {
    const char *model = json_string_value(json_object_get(remembered, "model"));
    char *given = options->model ? place_name(options->model) : NULL;
    bool same = model && (!given || !strcmp(given, model));
    free(given);
    for (int i = 0; same && i < PLACE_COUNT; i++) {
        const char **field = (const char **)((char *)options + place_kinds[i].offset);
        if (!*field)
            *field = json_string_value(json_object_get(remembered, place_kinds[i].key));
    }
}

// CLIP's folders have a tokenizer.json too, of another kind.
static bool has_t5_tokenizer(const char *directory) {
    JsonFile file;
    Error absent;
    if (!directory_has(directory, "vocab.json"))
        return directory_has(directory, "tokenizer.json");
    bool found = load_json_in(directory, "tokenizer.json", &file, &absent) &&
                 json_is_array(json_object_get(json_object_get(file.root, "model"), "vocab"));
    json_file_close(&file);
    return found;
}

// --tokenizer may hold just one of the two; the other then comes from the model.
static bool tokenizer_place_serves(const Place *place, const ComponentKind *kind, bool *serves,
                                   Error *error) {
    bool clip = directory_has(place->path, "tokenizer") || directory_has(place->path, "vocab.json");
    bool t5 = directory_has(place->path, "tokenizer_2") || has_t5_tokenizer(place->path);
    *serves = strcmp(kind->name, "tokenizer") ? t5 : clip;
    return clip || t5 ||
           fail(error,
                "--tokenizer %s has no tokenizer; give a folder with CLIP's vocab.json and "
                "merges.txt, or T5's tokenizer.json",
                place->name);
}

// A separate part may be its own folder or that of a whole pipeline, and so may a transformer.
static char *directory_of(const Place *place, const ComponentKind *kind, bool is_separate) {
    if (place->is_file)
        return path_directory(place->path);
    bool is_own = is_separate || (kind == &component_kinds[0] && directory_has(place->path, kind->config));
    return is_own && !directory_has(place->path, kind->name) ? string_copy(place->path)
                                                             : path_join(place->path, kind->name);
}

static bool locate(ModelSource *source, const char *name, Component **located, Error *error) {
    Component *component = source->components;
    while (strcmp(component->kind->name, name) != 0) {
        component++;
        assert(component < source->components + COMPONENT_COUNT);
    }
    *located = component;
    if (component->place)
        return true;
    const ComponentKind *kind = component->kind;
    Place *place = &source->places[kind->override];
    bool is_separate = kind->override != PLACE_MODEL && place->name;
    if (is_separate && !place_find(place, error))
        return false;
    if (is_separate && kind->override == PLACE_TOKENIZER &&
        !tokenizer_place_serves(place, kind, &is_separate, error))
        return false;
    if (is_separate || !source->builtin) {
        component->place = is_separate ? place : &source->places[PLACE_MODEL];
        component->directory = directory_of(component->place, kind, is_separate);
    }
    return true;
}

static bool require_file(const Component *component, const char *name, Error *error) {
    if (directory_has(component->directory, name))
        return true;
    place_report_missing(component->place, component->directory, name, error);
    return false;
}

static void use_builtin_config(Component *component, const json_t *model, const char *label) {
    component->config =
        (JsonFile){json_incref(json_object_get(model, component->kind->name)),
                   string_format("the built-in %s config of %s", component->kind->name, label)};
}

// A lone file has no config of its own, unless it still lies in the folder that it was saved to. It then
// takes that of the part which it replaces, or else that of FLUX.1's.
static bool load_config_of_file(ModelSource *source, Component *component, Error *error) {
    const ComponentKind *kind = component->kind;
    if (!strncmp(path_name(component->place->path), kind->weight_stem, strlen(kind->weight_stem)) &&
        directory_has(component->directory, kind->config))
        return load_json_in(component->directory, kind->config, &component->config, error);
    char *replaced = source->builtin ? NULL : path_join(source->places[PLACE_MODEL].path, kind->name);
    bool ok = true;
    if (replaced && directory_has(replaced, kind->config)) {
        ok = load_json_in(replaced, kind->config, &component->config, error);
    } else {
        json_t *standard = builtin_model_by_name("flux1-dev");
        use_builtin_config(component, standard, "FLUX.1");
        json_decref(standard);
    }
    free(replaced);
    return ok;
}

static bool load_config(ModelSource *source, Component *component, Error *error) {
    assert(component->kind->config);
    if (!component->place) {
        use_builtin_config(component, source->builtin, model_source_name(source));
        return true;
    }
    if (component->place->is_file)
        return load_config_of_file(source, component, error);
    return require_file(component, component->kind->config, error) &&
           load_json_in(component->directory, component->kind->config, &component->config, error);
}

bool model_source_config(ModelSource *source, const char *name, const JsonFile **config, Error *error) {
    Component *component;
    bool ok = locate(source, name, &component, error) &&
              (component->config.root || load_config(source, component, error));
    *config = &component->config;
    return ok;
}

static bool require_real(const ModelSource *source, const Component *component, Error *error) {
    return component->place ||
           fail_usage(error,
                      "--model %s is a description, with no files; give a diffusers folder, or the hub id %s",
                      model_source_name(source),
                      json_string_value(json_object_get(json_object_get(source->builtin, "hub"), "id")));
}

static bool open_tensors(Component *component, Error *error) {
    const Place *place = component->place;
    TensorFiles *files;
    char *missing;
    bool ok = place->is_file ? weight_files_open(place->path, &files, &missing, error)
                             : weight_files_open_in(component->directory, component->kind->weight_stem,
                                                    &files, &missing, error);
    if (missing)
        place_report_missing(place, component->directory, missing, error);
    free(missing);
    if (!ok)
        return false;
    if (tensor_files_find(files, "encoder.down.0.block.0.conv1.weight") ||
        tensor_files_find(files, "double_blocks.0.img_attn.qkv.weight")) {
        error_set(
            error, STATUS_FAILED,
            "%s has Black Forest Labs' tensor names, which this version does not read; use the %s folder of "
            "the diffusers model",
            tensor_files_label(files), component->kind->name);
        tensor_files_close(files);
        return false;
    }
    component->tensors = files;
    return true;
}

bool model_source_tensors(ModelSource *source, const char *name, const TensorFiles **files, Error *error) {
    Component *component;
    bool ok = locate(source, name, &component, error) && require_real(source, component, error);
    assert(component->kind->weight_stem);
    ok = ok && (component->tensors || open_tensors(component, error));
    *files = component->tensors;
    return ok;
}

bool model_source_file(ModelSource *source, const char *name, const char *file, const char **path,
                       Error *error) {
    Component *component;
    if (!locate(source, name, &component, error) || !require_real(source, component, error) ||
        !require_file(component, file, error))
        return false;
    int slot = 0;
    while (strcmp(component->kind->files[slot], file) != 0) {
        slot++;
        assert(slot < MAX_COMPONENT_FILES && component->kind->files[slot]);
    }
    if (!component->paths[slot])
        component->paths[slot] = path_join(component->directory, file);
    *path = component->paths[slot];
    return true;
}

// Keys that say where or by which library version it was saved are left out.
static void hash_config(const JsonFile *config, Hasher *hasher) {
    json_t *kept = json_copy(config->root);
    json_object_del(kept, "_name_or_path");
    json_object_del(kept, "_diffusers_version");
    json_object_del(kept, "transformers_version");
    char *text = memory_required(json_dumps(kept, JSON_COMPACT | JSON_SORT_KEYS));
    hasher_add_string(hasher, text);
    free(text);
    json_decref(kept);
}

static bool hash_component(ModelSource *source, const ComponentKind *kind, bool is_real, Hasher *hasher,
                           Error *error) {
    for (int i = 0; i < MAX_COMPONENT_FILES && kind->files[i]; i++) {
        const char *path;
        Hash hash;
        if (!model_source_file(source, kind->name, kind->files[i], &path, error) ||
            !hash_file(path, &hash, error))
            return false;
        hasher_add(hasher, hash.bytes, sizeof hash.bytes);
    }
    const JsonFile *config;
    if (kind->config) {
        if (!model_source_config(source, kind->name, &config, error))
            return false;
        hash_config(config, hasher);
    }
    const TensorFiles *files;
    return !kind->weight_stem || !is_real ||
           (model_source_tensors(source, kind->name, &files, error) &&
            weight_files_hash(files, hasher, error));
}

bool model_source_fingerprint(ModelSource *source, const char *name, Hash *fingerprint, Error *error) {
    Component *component;
    if (!locate(source, name, &component, error))
        return false;
    Hasher *hasher = hasher_new();
    bool ok = hash_component(source, component->kind, component->place != NULL, hasher, error);
    *fingerprint = hasher_finish(hasher);
    return ok;
}
