// A component's config: its own, that of the part which it replaces, or one that fits its tensors.
#include "base/files.h"
#include "base/inputs.h"
#include "base/memory.h"
#include "model_files/components.h"
#include "model_files/identify.h"
#include "model_files/model_folder.h"
#include "models/builtin.h"

// Frees `path`, which is NULL after a failure.
static bool load_from(char *path, Component *component, Error *error) {
    if (!path)
        return false;
    inputs_add(path);
    json_file_close(&component->config);
    bool ok = json_file_load(path, &component->config, error);
    free(path);
    return ok;
}

static void use_builtin(Component *component, const char *model_name, const char *label) {
    json_auto_t *model = builtin_model_by_name(model_name);
    component->config = (JsonFile){json_incref(json_object_get(model, component->name)),
                                   string_format("the built-in %s config of %s", component->name, label)};
}

// The path of the component's config, if the location is a pipeline of this model's family that has it.
static char *config_in_pipeline(const ModelSource *source, ModelLocation *location,
                                const Component *component) {
    PipelineFolder folder = {.family = source->family};
    Error other;
    bool is_model = location == &source->locations[PART_TRANSFORMER];
    if (!location->name || (is_model && !location->path) || !location_find(location, &other) ||
        location->is_file || (!is_model && !identify_folder(location, &folder, &other)) ||
        folder.family != source->family)
        return NULL;
    AUTO_FREE char *directory = path_join(location->path, component->name);
    return directory_has(directory, CONFIG_FILE) ? path_join(directory, CONFIG_FILE) : NULL;
}

// Shapes do not show a VAE's groups and scale, or an encoder's heads. So at a size that nobody published,
// these come from the pipeline that has the tokenizers.
static bool infer(ModelSource *source, Component *component, Error *error) {
    const TensorFiles *files;
    if (!model_source_tensors(source, component->name, &files, error))
        return false;
    const Part *part = &model_parts[component->part];
    use_builtin(component, source->family->variants->name, "");
    free(component->config.path);
    component->config.path = string_format("the %s in %s", part->title, component->location->path);
    component->has_inferred_config = true;
    if (component->part == PART_TRANSFORMER) {
        source->family->infer_config(component->config.root, files);
        // Jansson sets nothing where the metadata has no value.
        for (const char *const *key = source->family->naming->single_file_keys; *key; key++)
            json_object_set_new(component->config.root, *key, tensor_files_parse_metadata(files, *key));
        json_object_set_new(component->config.root, MODEL_VARIANT_KEY,
                            json_string(tensor_files_metadata(files, MODEL_VARIANT_KEY)));
        return true;
    }
    json_auto_t *published = json_copy(component->config.root);
    bool follows_rules = part->infer_config(component->config.root, files);
    if (json_equal(published, component->config.root) || part->shapes_give_config)
        return true;
    char *path = config_in_pipeline(source, &source->locations[PART_TOKENIZER], component);
    path = path ? path : config_in_pipeline(source, &source->above, component);
    component->has_borrowed_config = path != NULL;
    if (path)
        return load_from(path, component, error);
    return follows_rules || fail(error,
                                 "%s is not of a published size, and a single file has no config; give "
                                 "--tokenizer a diffusers folder that has %s/config.json",
                                 component->config.path, component->name);
}

// A single file has no config of its own, unless it still lies in the folder that it was saved to.
static bool load_for_file(ModelSource *source, Component *component, Error *error) {
    ModelLocation *model = &source->locations[PART_TRANSFORMER];
    // diffusers and transformers pair config.json with STEM.safetensors, or a variant or an index of it.
    AUTO_FREE char *stem = string_format("%s.", model_parts[component->part].weight_stem);
    bool has_saved_name = string_starts_with(path_name(component->location->path), stem);
    if ((component->location != model || component->part == PART_TRANSFORMER) && has_saved_name &&
        directory_has(component->directory, CONFIG_FILE))
        return load_from(path_join(component->directory, CONFIG_FILE), component, error);
    if (model->is_file)
        return infer(source, component, error);
    char *replaced = config_in_pipeline(source, model, component);
    if (replaced)
        return load_from(replaced, component, error);
    if (component->part == PART_LANGUAGE_MODEL) // which is published in several sizes
        return infer(source, component, error);
    use_builtin(component, source->family->variants->name, source->family->title);
    return true;
}

static bool note_absent_projection(ModelSource *source, Component *component, Error *error) {
    const char *projection = model_parts[component->part].projection;
    const TensorFiles *files;
    if (!projection || !(family_encoder_outputs(source->family, component->part) & OUTPUT_PROJECTED))
        return true;
    if (!model_source_tensors(source, component->name, &files, error))
        return false;
    if (!tensor_files_find(files, projection))
        json_object_set_new(component->config.root, "has_projection", json_false());
    return true;
}

static bool load_config(ModelSource *source, Component *component, Error *error) {
    const ModelLocation *location = component->location;
    bool is_scheduler = component->kind == COMPONENT_SCHEDULER;
    // Where the variant follows from the files, a transformer's own folder is sampled as a single file is.
    bool is_bare = is_scheduler && location && !path_exists(component->directory) &&
                   (source->family->variants->statement.file || source->family->may_lack_scheduler);
    if (location && !location->is_file && !is_bare)
        return load_from(
            component_file(component, is_scheduler ? "scheduler_config.json" : CONFIG_FILE, error), component,
            error);
    if (is_scheduler) {
        // A single file is sampled as the published model of its variant is.
        TransformerConfig transformer;
        if (!model_source_transformer(source, &transformer, error))
            return false;
        use_builtin(component, transformer.variant->name, source->family->title);
        return true;
    }
    if (location)
        return load_for_file(source, component, error) && note_absent_projection(source, component, error);
    const char *model = source->locations[PART_TRANSFORMER].name;
    use_builtin(component, model, model);
    return true;
}

bool model_source_config(ModelSource *source, const char *name, const JsonFile **config, Error *error) {
    Component *component;
    bool ok = component_locate(source, name, &component, error) &&
              (component->config.root || load_config(source, component, error));
    if (!ok)
        json_file_close(&component->config);
    *config = &component->config;
    return ok;
}

bool model_source_transformer(ModelSource *source, TransformerConfig *config, Error *error) {
    const JsonFile *file;
    const Variant *variant = source_known_variant(source);
    return model_source_config(source, "transformer", &file, error) &&
           transformer_config_read(file, config, error) &&
           variant_apply(config, variant ? variant->name : NULL, file->path, error);
}
