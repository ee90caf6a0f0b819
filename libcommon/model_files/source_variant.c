// Which variant a model is, where its layers do not tell: by what its files state, the flag, or its name.
#include "base/files.h"
#include "base/memory.h"
#include "model_files/components.h"
#include "model_files/model_folder.h"
#include "models/builtin.h"

typedef struct {
    const Variant *variant; // or NULL
    bool is_binding;
} Statement;

// The pipeline's folder, also where --model names its transformer's. The caller frees it.
static char *pipeline_folder(const ModelLocation *model) {
    bool is_part = !strcmp(path_name(model->path), "transformer") && directory_has(model->path, CONFIG_FILE);
    return is_part ? path_directory(model->path) : string_copy(model->path);
}

typedef enum { FOLDER_IS_SILENT, FOLDER_AGREES, FOLDER_DIFFERS } Answer;

json_t *model_source_index_value(const ModelSource *source, const char *key) {
    const ModelLocation *model = &source->locations[PART_TRANSFORMER];
    AUTO_FREE char *folder = model->path && !model->is_file ? pipeline_folder(model) : NULL;
    AUTO_FREE char *path = folder ? path_join(folder, "model_index.json") : NULL;
    JsonFile index;
    Error absent;
    if (!path || !json_file_load(path, &index, &absent))
        return NULL;
    json_t *value = json_incref(json_object_get(index.root, key));
    json_file_close(&index);
    return value;
}

// A damaged file states nothing here, and is reported by whatever reads it for its own sake.
static Answer ask_folder(const char *folder, const VariantStatement *statement) {
    AUTO_FREE char *path = path_join(folder, statement->file);
    JsonFile file;
    Error absent;
    const json_t *value =
        json_file_load(path, &file, &absent) ? json_object_get(file.root, statement->key) : NULL;
    bool states = statement->text
                      ? json_is_string(value) && !strcmp(json_string_value(value), statement->text)
                      : (json_is_boolean(value) || json_is_number(value)) &&
                            statement->value == (json_is_true(value) ? 1 : json_number_value(value));
    Answer answer = states ? FOLDER_AGREES : value ? FOLDER_DIFFERS : FOLDER_IS_SILENT;
    json_file_close(&file);
    return answer;
}

// The same weights in another kind of pipeline are no copy of a variant that only its pipeline tells apart.
static bool folder_denies(const ModelSource *source, const char *name) {
    const ModelLocation *model = &source->locations[PART_TRANSFORMER];
    AUTO_FREE char *folder = name && model->path && !model->is_file ? pipeline_folder(model) : NULL;
    for (const Variant *v = source->family->variants; folder && v->name; v++)
        if (!strcmp(v->name, name))
            return v->is_never_assumed && ask_folder(folder, &v->statement) == FOLDER_DIFFERS;
    return false;
}

static bool files_can_state_variant(const Family *family) {
    for (const Variant *v = family->variants; v->name; v++)
        if (v->statement.file)
            return true;
    return false;
}

static Statement find_statement(const ModelSource *source, const JsonFile *config) {
    const ModelLocation *model = &source->locations[PART_TRANSFORMER];
    TransformerConfig layers;
    Error reported_later;
    if (!transformer_config_read(config, &layers, &reported_later))
        return (Statement){0};
    const char *saved = json_get_string(config->root, MODEL_VARIANT_KEY);
    AUTO_FREE char *folder = model->is_file ? NULL : pipeline_folder(model);
    Statement found = {0};
    for (const Variant *v = source->family->variants; v->name; v++) {
        if (!variant_has_layers_of(v, layers.variant->name))
            continue;
        // A transformer that was saved here may since have been put into another variant's pipeline.
        if (saved && !strcmp(saved, v->name))
            return (Statement){v, false};
        if (folder && v->statement.file && ask_folder(folder, &v->statement) == FOLDER_AGREES)
            found = (Statement){v, v->statement.is_binding};
    }
    return found;
}

static bool name_variant(ModelSource *source, const char *given, Error *error) {
    const char *model = source->locations[PART_TRANSFORMER].name;
    json_auto_t *published = given || source->builtin ? NULL : builtin_model_by_hub_id(model);
    const char *name = given ? given : source->builtin ? model : json_get_string(published, "name");
    for (const Variant *variant = source->family->variants; name && variant->name; variant++)
        if (!strcmp(variant->name, name))
            source->variant = variant;
    source->variant_is_given = given != NULL;
    return source->variant || !given ||
           fail_usage(error,
                      "--model-variant %s contradicts --model %s, which is %s; give one of that family",
                      given, model, source->family->title);
}

bool source_settle_variant(ModelSource *source, const char *given, const char *of_copy, Error *error) {
    const ModelLocation *model = &source->locations[PART_TRANSFORMER];
    const JsonFile *config;
    Error absent;
    bool may_state = files_can_state_variant(source->family) && model->path &&
                     model_source_config(source, "transformer", &config, &absent);
    Statement stated = may_state ? find_statement(source, config) : (Statement){0};
    if (!name_variant(source, given || stated.variant || folder_denies(source, of_copy) ? given : of_copy,
                      error))
        return false;
    if (stated.is_binding && given && source->variant != stated.variant)
        return fail_usage(
            error,
            "--model-variant %s contradicts --model %s, which is %s by \"%s\" in its %s; give that "
            "variant, or another model",
            given, model->name, stated.variant->name, stated.variant->statement.key,
            stated.variant->statement.file);
    source->stated_variant = source->variant_is_given ? NULL : stated.variant;
    const Variant *known = source_known_variant(source);
    if (may_state && known && known->statement.file)
        json_object_set_new(config->root, MODEL_VARIANT_KEY, json_string(known->name));
    else if (may_state && known)
        json_object_del(config->root, MODEL_VARIANT_KEY);
    return true;
}

bool model_source_states_variant(const ModelSource *source) {
    return source->stated_variant != NULL;
}
