#include "models/builtin.h"

#include "base/embedded.h"
#include "base/memory.h"

static const char DIRECTORY[] = "configs/models/";

// A component may extend one of the published parts that several families share.
static void expand_shared_parts(json_t *model) {
    JsonFile shared;
    Error never;
    if (!embedded_json_load("configs/model_parts.json", &shared, &never))
        return;
    const char *name;
    json_t *component;
    json_object_foreach(model, name, component) {
        const char *part = json_get_string(component, "extends");
        if (part)
            json_object_update_missing(component, json_object_get(shared.root, part));
        json_object_del(component, "extends");
    }
    json_file_close(&shared);
}

static json_t *load(const char *path) {
    JsonFile file;
    Error absent;
    if (!embedded_json_load(path, &file, &absent))
        return NULL;
    const char *parent = json_get_string(file.root, "extends");
    json_t *model = parent ? builtin_model_by_name(parent) : json_object();
    expand_shared_parts(file.root);
    json_object_update_recursive(model, file.root);
    const char *name = path + strlen(DIRECTORY);
    json_object_set_new(model, "name", json_stringn(name, strlen(name) - strlen(".json")));
    json_file_close(&file);
    return model;
}

json_t *builtin_model_by_name(const char *name) {
    AUTO_FREE char *path = string_format("%s%s.json", DIRECTORY, name);
    return load(path);
}

const Family *builtin_model_family(const json_t *model) {
    return family_by_class(json_get_string(json_object_get(model, "transformer"), "_class_name"));
}

const char *builtin_model_hub_id(const json_t *model) {
    bool is_derived = json_is_true(json_object_get(model, "derived"));
    return is_derived ? NULL : json_get_string(json_object_get(model, "hub"), "id");
}

json_t *builtin_model_by_hub_id(const char *id) {
    for (const EmbeddedFile *file = embedded_files; file->path; file++) {
        json_t *model = string_starts_with(file->path, DIRECTORY) ? load(file->path) : NULL;
        const char *own_id = builtin_model_hub_id(model);
        if (own_id && !strcasecmp(own_id, id))
            return model;
        json_decref(model);
    }
    return NULL;
}
