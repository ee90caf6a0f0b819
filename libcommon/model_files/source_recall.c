// What a cache remembers of its model, and how much of that another model takes over.
#include "base/files.h"
#include "base/memory.h"
#include "cache-format/cache.h"
#include "model_files/components.h"
#include "model_files/weight_view.h"
#include "models/builtin.h"

static const char FINGERPRINT_SETTING[] = "transformer_fingerprint";

// A new string, or null where the weights are not on this machine.
static json_t *transformer_fingerprint(ModelSource *source) {
    Hash hash;
    Error absent;
    return model_source_has_files(source, "transformer") &&
                   model_source_weights_fingerprint(source, "transformer", &hash, &absent)
               ? json_string(hash_hex(hash).text)
               : json_null();
}

static bool can_be_found(const char *name) {
    ModelLocation location = location_new("", name);
    Error absent;
    bool found = name && (location_is_none(&location) || location_find(&location, &absent));
    location_free(&location);
    return found;
}

static void take_part(ModelSource *source, PartKind part, const char *name) {
    if (!source->locations[part].name && can_be_found(name))
        source->locations[part] = location_new(model_parts[part].flag, name);
}

// A copy keeps its separate parts, unless it is a second folder, which has parts of its own.
static void take_parts_for_copy(ModelSource *source, const json_t *remembered) {
    if (!source->locations[PART_TRANSFORMER].is_file &&
        can_be_found(json_get_string(remembered, CACHE_MODEL)))
        return;
    for (PartKind part = PART_VAE; part < PART_COUNT; part++)
        take_part(source, part, json_get_string(remembered, model_parts[part].setting));
}

// Whether --model is a file or a folder with no VAE, encoder or tokenizer.
static bool is_bare_transformer(const ModelSource *source) {
    const ModelLocation *model = &source->locations[PART_TRANSFORMER];
    if (!model->is_file) {
        bool is_bare = model->path && !directory_has(model->path, "vae");
        for (const FamilyEncoder *encoder = source->family->encoders; is_bare && encoder->folder; encoder++)
            is_bare = !directory_has(model->path, encoder->folder) &&
                      !directory_has(model->path, encoder->tokenizer_folder);
        return is_bare;
    }
    TensorFiles *files = NULL;
    Error reported_elsewhere;
    bool is_bare = tensor_files_open(model->path, &files, &reported_elsewhere);
    for (PartKind part = PART_VAE; is_bare && part < PART_TOKENIZER; part++)
        is_bare = !weight_view_is_bundled(files, part);
    tensor_files_close(files);
    return is_bare;
}

// A bare transformer of the remembered model's family, such as its distilled variant, has no other parts than
// those that the cache's records were made with.
static void take_parts_of_relative(ModelSource *source, const ModelSource *relative) {
    const ModelLocation *whole = &relative->locations[PART_TRANSFORMER];
    const char *holder = whole->path && !is_bare_transformer(relative) ? model_source_name(relative) : NULL;
    for (PartKind part = PART_VAE; part < PART_COUNT; part++) {
        const char *separate = relative->locations[part].name;
        bool is_held = model_source_component(relative, part) && !(part == PART_TOKENIZER && whole->is_file);
        take_part(source, part, separate ? separate : is_held ? holder : NULL);
    }
}

const char *source_recall(ModelSource *source, const json_t *remembered, ModelSource *cached) {
    ModelSource *relative = cached && cached->family == source->family ? cached : NULL;
    const Variant *variant = relative ? source_known_variant(relative) : NULL;
    json_auto_t *original = json_incref(json_object_get(remembered, FINGERPRINT_SETTING));
    if (variant && !json_is_string(original))
        original = transformer_fingerprint(relative);
    json_auto_t *own = json_is_string(original) ? transformer_fingerprint(source) : NULL;
    bool is_copy = json_equal(own, original);
    if (is_copy)
        take_parts_for_copy(source, remembered);
    if (relative && is_bare_transformer(source))
        take_parts_of_relative(source, relative);
    return !is_copy ? NULL : variant ? variant->name : json_get_string(remembered, CACHE_MODEL_VARIANT);
}

json_t *model_source_to_json(ModelSource *source) {
    json_t *object = json_object();
    json_object_set_new(object, CACHE_MODEL, json_text(model_source_name(source)));
    for (PartKind part = PART_VAE; part < PART_COUNT; part++)
        if (source->locations[part].name)
            json_object_set_new(object, model_parts[part].setting, json_text(source->locations[part].name));
    if (source->variant_is_given)
        json_object_set_new(object, CACHE_MODEL_VARIANT, json_string(source->variant->name));
    bool has_more = json_object_size(object) > 1;
    json_object_set_new(object, FINGERPRINT_SETTING,
                        has_more ? transformer_fingerprint(source) : json_null());
    return object;
}

static bool names_model(const char *given, const char *model) {
    AUTO_FREE char *name = location_name(given);
    json_auto_t *builtin = builtin_model_by_name(name);
    const char *id = builtin_model_hub_id(builtin);
    return !strcmp(name, model) || (id && !strcasecmp(id, model));
}

void model_options_recall(ModelOptions *options, const json_t *remembered) {
    const char *model = json_get_string(remembered, CACHE_MODEL);
    bool is_same = model && (!options->model || names_model(options->model, model));
    options->remembered = is_same ? NULL : remembered;
    if (!is_same)
        return;
    options->model = options->model ? options->model : model;
    options->variant = options->variant ? options->variant : json_get_string(remembered, CACHE_MODEL_VARIANT);
    for (PartKind part = PART_VAE; part < PART_COUNT; part++)
        if (!options->parts[part])
            options->parts[part] = json_get_string(remembered, model_parts[part].setting);
}
