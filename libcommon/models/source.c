#include "models/source.h"

#include "base/files.h"
#include "base/memory.h"
#include "models/builtin.h"
#include "models/part.h"
#include "models/weight_files.h"

#include <assert.h>

typedef enum {
    PLACE_MODEL,
    PLACE_VAE,
    PLACE_T5,
    PLACE_CLIP_L,
    PLACE_CLIP_G,
    PLACE_TOKENIZER,
    PLACE_COUNT
} PlaceKind;

static const struct {
    const char *flag, *key;
    size_t offset;
} place_kinds[PLACE_COUNT] = {{"--model", "model", offsetof(ModelOptions, model)},
                              {"--vae", "vae", offsetof(ModelOptions, vae)},
                              {"--t5xxl", "t5xxl", offsetof(ModelOptions, t5xxl)},
                              {"--clip-l", "clip_l", offsetof(ModelOptions, clip_l)},
                              {"--clip-g", "clip_g", offsetof(ModelOptions, clip_g)},
                              {"--tokenizer", "tokenizer", offsetof(ModelOptions, tokenizer)}};

enum { MAX_COMPONENT_FILES = 3 };

typedef struct {
    PlaceKind override;
    const char *config;                     // or NULL
    const char *weight_stem;                // or NULL
    const char *files[MAX_COMPONENT_FILES]; // of a tokenizer
} ComponentKind;

// Encoders and tokenizers are each in the order of TextEncoderKind.
enum {
    TRANSFORMER,
    VAE,
    SCHEDULER,
    ENCODERS,
    TOKENIZERS = ENCODERS + TEXT_ENCODER_COUNT,
    COMPONENT_COUNT = TOKENIZERS + TEXT_ENCODER_COUNT
};

static const ComponentKind component_kinds[COMPONENT_COUNT] = {
    {PLACE_MODEL, "config.json", "diffusion_pytorch_model", {NULL}},
    {PLACE_VAE, "config.json", "diffusion_pytorch_model", {NULL}},
    {PLACE_MODEL, "scheduler_config.json", NULL, {NULL}},
    {PLACE_CLIP_L, "config.json", "model", {NULL}},
    {PLACE_CLIP_G, "config.json", "model", {NULL}},
    {PLACE_T5, "config.json", "model", {NULL}},
    {PLACE_TOKENIZER, NULL, NULL, {"vocab.json", "merges.txt"}},
    // Only its config says that CLIP-G pads with another token than CLIP-L.
    {PLACE_TOKENIZER, NULL, NULL, {"vocab.json", "merges.txt", "tokenizer_config.json"}},
    {PLACE_TOKENIZER, NULL, NULL, {"tokenizer.json"}}};

typedef struct {
    const ComponentKind *kind;
    const char *name; // NULL if the model has no such part
    Place *place;     // NULL until it is located, and for a part of a built-in model
    char *directory;  // for a lone file, the one it lies in
    JsonFile config;
    TensorFiles *tensors;
    char *paths[MAX_COMPONENT_FILES];
} Component;

struct ModelSource {
    Place places[PLACE_COUNT];
    json_t *builtin; // or NULL
    const Pipeline *pipeline;
    Component components[COMPONENT_COUNT];
};

static bool load_json_in(const char *directory, const char *name, JsonFile *file, Error *error) {
    char *path = path_join(directory, name);
    bool ok = json_file_load(path, file, error);
    free(path);
    return ok;
}

static bool find_model(ModelSource *source, bool *lacks_t5, Error *error) {
    Place *model = &source->places[PLACE_MODEL];
    if (!model->name)
        return fail_usage(error,
                          "no model is named; give --model with a diffusers folder, or a hub id such as "
                          "black-forest-labs/FLUX.1-dev");
    source->builtin = builtin_model_by_name(model->name);
    if (source->builtin) {
        const json_t *transformer = json_object_get(source->builtin, "transformer");
        source->pipeline = pipeline_by_class(json_string_value(json_object_get(transformer, "_class_name")));
        return true;
    }
    if (!place_find(model, error))
        return false;
    if (model->is_file)
        return fail(error,
                    "--model %s is a single file, which this version does not read; give a diffusers folder, "
                    "or a hub id such as black-forest-labs/FLUX.1-dev",
                    model->name);
    return pipeline_identify(model, &source->pipeline, lacks_t5, error);
}

static bool name_components(ModelSource *source, bool lacks_t5, Error *error) {
    const Pipeline *pipeline = source->pipeline;
    const char *t5 = source->places[PLACE_T5].name;
    bool has_t5 = t5 ? strcmp(t5, PLACE_NONE) != 0 : !lacks_t5;
    if (!has_t5 && !pipeline->t5_is_optional)
        return fail_usage(error, "--t5xxl none is for SD3, and %s needs T5; leave it out", pipeline->title);
    if (source->places[PLACE_CLIP_G].name && !pipeline->text[TEXT_CLIP_G].encoder)
        return fail_usage(error, "--clip-g is for SD3, and %s has no such encoder; leave it out",
                          pipeline->title);
    source->components[TRANSFORMER].name = "transformer";
    source->components[VAE].name = "vae";
    source->components[SCHEDULER].name = "scheduler";
    for (int i = 0; i < TEXT_ENCODER_COUNT; i++) {
        if (i == TEXT_T5 && !has_t5)
            continue;
        source->components[ENCODERS + i].name = pipeline->text[i].encoder;
        source->components[TOKENIZERS + i].name = pipeline->text[i].tokenizer;
    }
    return true;
}

bool model_source_open(const ModelOptions *options, ModelSource **source, Error *error) {
    ModelSource *opened = NEW(ModelSource, 1);
    for (int i = 0; i < PLACE_COUNT; i++)
        opened->places[i] = place_new(place_kinds[i].flag,
                                      *(const char *const *)((const char *)options + place_kinds[i].offset));
    for (int i = 0; i < COMPONENT_COUNT; i++)
        opened->components[i].kind = &component_kinds[i];
    bool lacks_t5 = false;
    bool ok = find_model(opened, &lacks_t5, error) && name_components(opened, lacks_t5, error);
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

const Pipeline *model_source_pipeline(const ModelSource *source) {
    return source->pipeline;
}

TextComponents model_source_text(const ModelSource *source, TextEncoderKind kind) {
    return (TextComponents){source->components[ENCODERS + kind].name,
                            source->components[TOKENIZERS + kind].name};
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

// Where a flag that names a separate part has it, or NULL if the part is to be the model's own.
static bool find_separate(Place *place, const Component *component, char **directory, Error *error) {
    if (!place_find(place, error))
        return false;
    ptrdiff_t index = component->kind - component_kinds;
    if (index >= TOKENIZERS)
        return part_find_tokenizer(place, (TextEncoderKind)(index - TOKENIZERS), directory, error);
    *directory = index == ENCODERS + TEXT_T5 ? part_find_t5(place) : part_find(place, component->name);
    return true;
}

static bool locate(ModelSource *source, const char *name, Component **located, Error *error) {
    Component *component = source->components;
    while (!component->name || strcmp(component->name, name) != 0) {
        component++;
        assert(component < source->components + COMPONENT_COUNT);
    }
    *located = component;
    if (component->place)
        return true;
    Place *model = &source->places[PLACE_MODEL], *separate = &source->places[component->kind->override];
    if (separate != model && separate->name &&
        !find_separate(separate, component, &component->directory, error))
        return false;
    if (component->directory) {
        component->place = separate;
    } else if (!source->builtin) {
        // --model may name a transformer's own folder.
        bool may_be_own = component == &source->components[TRANSFORMER] &&
                          directory_has(model->path, component->kind->config);
        component->place = model;
        component->directory = may_be_own ? part_find(model, name) : path_join(model->path, name);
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
    component->config = (JsonFile){json_incref(json_object_get(model, component->name)),
                                   string_format("the built-in %s config of %s", component->name, label)};
}

// A lone file has no config of its own, unless it still lies in the folder that it was saved to. It then
// takes that of the part which it replaces, or else the usual one.
static bool load_config_of_file(ModelSource *source, Component *component, Error *error) {
    const ComponentKind *kind = component->kind;
    if (!strncmp(path_name(component->place->path), kind->weight_stem, strlen(kind->weight_stem)) &&
        directory_has(component->directory, kind->config))
        return load_json_in(component->directory, kind->config, &component->config, error);
    char *replaced = source->builtin ? NULL : path_join(source->places[PLACE_MODEL].path, component->name);
    bool ok = true;
    if (replaced && directory_has(replaced, kind->config)) {
        ok = load_json_in(replaced, kind->config, &component->config, error);
    } else {
        json_t *standard = builtin_model_by_name(source->pipeline->builtin);
        use_builtin_config(component, standard, source->pipeline->title);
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
        error_set(error, STATUS_FAILED,
                  "%s has the original release's tensor names, which this version does not read; use the %s "
                  "folder of "
                  "the diffusers model",
                  tensor_files_label(files), component->name);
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

static bool hash_component(ModelSource *source, const Component *component, Hasher *hasher, Error *error) {
    const ComponentKind *kind = component->kind;
    for (int i = 0; i < MAX_COMPONENT_FILES && kind->files[i]; i++) {
        const char *path;
        Hash hash;
        if (!model_source_file(source, component->name, kind->files[i], &path, error) ||
            !hash_file(path, &hash, error))
            return false;
        hasher_add(hasher, hash.bytes, sizeof hash.bytes);
    }
    const JsonFile *config;
    if (kind->config) {
        if (!model_source_config(source, component->name, &config, error))
            return false;
        hash_config(config, hasher);
    }
    const TensorFiles *files;
    return !kind->weight_stem || !component->place ||
           (model_source_tensors(source, component->name, &files, error) &&
            weight_files_hash(files, hasher, error));
}

bool model_source_fingerprint(ModelSource *source, const char *name, Hash *fingerprint, Error *error) {
    Component *component;
    if (!locate(source, name, &component, error))
        return false;
    Hasher *hasher = hasher_new();
    bool ok = hash_component(source, component, hasher, error);
    *fingerprint = hasher_finish(hasher);
    return ok;
}
