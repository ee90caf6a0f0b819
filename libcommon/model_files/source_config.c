// A component's config: its own, that of the part which it replaces, or one that fits its tensors.
#include "base/files.h"
#include "base/inputs.h"
#include "base/memory.h"
#include "model_files/inferred_config.h"
#include "model_files/source_internal.h"
#include "models/builtin.h"
#include "models/variant.h"

#include <assert.h>

static bool load_in(const char *directory, Component *component, Error *error) {
    char *path = path_join(directory, component->kind->config);
    inputs_add(path);
    json_file_close(&component->config);
    bool ok = json_file_load(path, &component->config, error);
    free(path);
    return ok;
}

// Takes over `model`.
static void use_builtin(Component *component, json_t *model, const char *label) {
    component->config = (JsonFile){json_incref(json_object_get(model, component->name)),
                                   string_format("the built-in %s config of %s", component->name, label)};
    json_decref(model);
}

// The component's folder in a pipeline of this model's family, if the place is one and has its config.
static char *folder_with_config(const ModelSource *source, ModelLocation *place, const Component *component) {
    const Family *pipeline = source->pipeline;
    bool lacks_t5;
    Error other;
    bool is_model = place == &source->places[PLACE_MODEL];
    if (!place->name || (is_model && source->builtin) || !location_find(place, &other) || place->is_file ||
        (!is_model && !pipeline_identify(place, &pipeline, &lacks_t5, &other)) ||
        pipeline != source->pipeline)
        return NULL;
    char *folder = path_join(place->path, component->name);
    if (directory_has(folder, component->kind->config))
        return folder;
    free(folder);
    return NULL;
}

// Shapes do not show a VAE's groups and scale, or a CLIP's heads. So at a size that nobody published, these
// come from the pipeline that has the tokenizers.
static bool infer(ModelSource *source, Component *component, Error *error) {
    const TensorFiles *files;
    if (!model_source_tensors(source, component->name, &files, error))
        return false;
    PartKind part = component->kind->part;
    use_builtin(component, builtin_model_by_name(source->pipeline->builtin), source->pipeline->title);
    free(component->config.path);
    component->config.path = string_format("the %s in %s", component->kind->title, component->place->path);
    component->has_inferred_config = true;
    ConfigFit fit = config_infer(component->config.root, part, files);
    if (fit == CONFIG_PUBLISHED || part == PART_TRANSFORMER || part == PART_T5)
        return true;
    char *folder = folder_with_config(source, &source->places[PLACE_TOKENIZER], component);
    folder = folder ? folder : folder_with_config(source, &source->above, component);
    component->has_borrowed_config = folder != NULL;
    bool ok = folder ? load_in(folder, component, error)
                     : fit != CONFIG_UNKNOWN ||
                           fail(error,
                                "%s is not of a published size, and a single file has no config; give "
                                "--tokenizer a diffusers folder that has %s/config.json",
                                component->config.path, component->name);
    free(folder);
    return ok;
}

// STEM.safetensors, or a variant or an index: the names that diffusers and transformers pair with
// config.json.
static bool has_saved_name(const Component *component) {
    const char *name = path_name(component->place->path), *stem = component->kind->weight_stem;
    return !strncmp(name, stem, strlen(stem)) && name[strlen(stem)] == '.';
}

// A lone file has no config of its own, unless it still lies in the folder that it was saved to.
static bool load_for_file(ModelSource *source, Component *component, Error *error) {
    const ComponentKind *kind = component->kind;
    ModelLocation *model = &source->places[PLACE_MODEL];
    if ((component->place != model || kind->part == PART_TRANSFORMER) && has_saved_name(component) &&
        directory_has(component->directory, kind->config))
        return load_in(component->directory, component, error);
    if (model->is_file)
        return infer(source, component, error);
    char *replaced = folder_with_config(source, model, component);
    bool ok = !replaced || load_in(replaced, component, error);
    if (!replaced)
        use_builtin(component, builtin_model_by_name(source->pipeline->builtin), source->pipeline->title);
    free(replaced);
    return ok;
}

// Stability's own files of CLIP-L have no projection, and SD3 then takes the pooled state as it is.
static bool note_absent_projection(ModelSource *source, Component *component, Error *error) {
    const TensorFiles *files;
    if (component->kind->part != PART_CLIP_L || !source->pipeline->takes_clip_states)
        return true;
    if (!model_source_tensors(source, component->name, &files, error))
        return false;
    if (!tensor_files_find(files, "text_projection.weight"))
        json_object_set_new(component->config.root, "has_projection", json_false());
    return true;
}

static bool load_own(ModelSource *source, Component *component, Error *error) {
    assert(component->kind->config);
    if (!component->place) {
        use_builtin(component, json_incref(source->builtin), model_source_name(source));
        return true;
    }
    if (!component->place->is_file)
        return source_require_file(component, component->kind->config, error) &&
               load_in(component->directory, component, error);
    return load_for_file(source, component, error) && note_absent_projection(source, component, error);
}

static bool load(ModelSource *source, Component *component, Error *error) {
    if (component != &source->components[SCHEDULER] || (component->place && !component->place->is_file))
        return load_own(source, component, error);
    // A single file is sampled as the published model of its kind is.
    TransformerConfig transformer;
    if (!model_source_transformer(source, &transformer, error))
        return false;
    use_builtin(component, builtin_model_by_name(transformer.variant), source->pipeline->title);
    return true;
}

bool model_source_config(ModelSource *source, const char *name, const JsonFile **config, Error *error) {
    Component *component;
    bool ok = source_locate(source, name, &component, error) &&
              (component->config.root || load(source, component, error));
    if (!ok)
        json_file_close(&component->config);
    *config = &component->config;
    return ok;
}

bool model_source_transformer(ModelSource *source, TransformerConfig *config, Error *error) {
    Component *component;
    if (!source_locate(source, "transformer", &component, error) ||
        !(component->config.root || load_own(source, component, error))) {
        json_file_close(&component->config);
        return false;
    }
    return transformer_config_read(&component->config, config, error) &&
           variant_apply(config, source->variant, component->config.path, error);
}
