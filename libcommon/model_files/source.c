#include "model_files/source_internal.h"

#include "base/files.h"
#include "base/inputs.h"
#include "base/log.h"
#include "base/memory.h"
#include "cache-format/cache.h"
#include "model_files/hub.h"
#include "model_files/part.h"
#include "model_files/weight_files.h"
#include "models/builtin.h"

#include <assert.h>

static const struct {
    const char *flag, *key;
    size_t offset;
} place_kinds[PLACE_COUNT] = {{"--model", "model", offsetof(ModelOptions, model)},
                              {"--vae", "vae", offsetof(ModelOptions, vae)},
                              {"--t5xxl", "t5xxl", offsetof(ModelOptions, t5xxl)},
                              {"--clip-l", "clip_l", offsetof(ModelOptions, clip_l)},
                              {"--clip-g", "clip_g", offsetof(ModelOptions, clip_g)},
                              {"--tokenizer", "tokenizer", offsetof(ModelOptions, tokenizer)}};

static const char FINGERPRINT_KEY[] = "transformer_fingerprint";

static const ComponentKind component_kinds[COMPONENT_COUNT] = {
    {PLACE_MODEL, "transformer", "config.json", "diffusion_pytorch_model", .part = PART_TRANSFORMER},
    {PLACE_VAE, "VAE", "config.json", "diffusion_pytorch_model", .part = PART_VAE},
    {PLACE_MODEL, "scheduler", .config = "scheduler_config.json"},
    {PLACE_CLIP_L, "CLIP-L", "config.json", "model", .part = PART_CLIP_L},
    {PLACE_CLIP_G, "CLIP-G", "config.json", "model", .part = PART_CLIP_G},
    {PLACE_T5, "T5", "config.json", "model", .part = PART_T5},
    {PLACE_TOKENIZER, "CLIP", .files = {"vocab.json", "merges.txt", "tokenizer.json"}},
    // Only its config says that CLIP-G pads with another token than CLIP-L.
    {PLACE_TOKENIZER, "CLIP",
     .files = {"vocab.json", "merges.txt", "tokenizer.json", "tokenizer_config.json"}},
    {PLACE_TOKENIZER, "T5", .files = {"tokenizer.json"}}};

static bool open_tensors(const ModelSource *source, Component *component, Error *error) {
    const ModelLocation *place = component->place;
    const ComponentKind *kind = component->kind;
    TensorFiles *files = NULL;
    char *missing;
    bool ok = place->is_file
                  ? weight_files_open(place->path, &files, &missing, error)
                  : weight_files_open_in(component->directory, kind->weight_stem, &files, &missing, error);
    if (missing)
        location_report_missing(place, component->directory, missing, error);
    free(missing);
    bool is_beside_transformer =
        kind->part != PART_TRANSFORMER && place->is_file && place == &source->places[PLACE_MODEL];
    if (ok && is_beside_transformer && !weight_view_is_bundled(files, kind->part))
        ok = fail(error, "--model %s holds no %s; give its file or folder with %s%s", place->name,
                  kind->title, place_kinds[kind->override].flag,
                  kind->part == PART_T5 && source->pipeline->t5_is_optional ? ", or --t5xxl none" : "");
    ok = ok && weight_view_apply(files, kind->part, error) &&
         (kind->part == PART_TRANSFORMER || !place->is_file ||
          pipeline_check_part(place, files, kind->part, error));
    if (!ok)
        tensor_files_close(files);
    component->tensors = ok ? files : NULL;
    return ok;
}

static bool open_single_file(ModelSource *source, Error *error) {
    ModelLocation *model = &source->places[PLACE_MODEL];
    Component *transformer = &source->components[TRANSFORMER];
    transformer->place = model;
    transformer->directory = path_directory(model->path);
    char *above = part_find_tokenizers_above(model->path);
    source->above = location_new(place_kinds[PLACE_TOKENIZER].flag, above);
    free(above);
    return open_tensors(source, transformer, error) &&
           pipeline_identify_file(model, transformer->tensors, &source->pipeline, error);
}

static const Family *pipeline_of_builtin(const json_t *model) {
    return family_by_class(
        json_string_value(json_object_get(json_object_get(model, "transformer"), "_class_name")));
}

static bool find_model(ModelSource *source, bool *lacks_t5, Error *error) {
    ModelLocation *model = &source->places[PLACE_MODEL];
    if (!model->name)
        return fail_usage(
            error,
            "no model is named; give --model with a diffusers folder, a single file, or a hub id such as "
            "black-forest-labs/FLUX.1-dev");
    source->builtin = builtin_model_by_name(model->name);
    if (source->builtin) {
        source->pipeline = pipeline_of_builtin(source->builtin);
        return true;
    }
    if (!location_find(model, error))
        return false;
    return model->is_file ? open_single_file(source, error)
                          : pipeline_identify(model, &source->pipeline, lacks_t5, error);
}

// A new string, or null where the weights are not on this machine.
static json_t *transformer_fingerprint(ModelSource *source) {
    Hash hash;
    Error absent;
    return !source->builtin && model_source_weights_fingerprint(source, "transformer", &hash, &absent)
               ? json_string(hash_hex(hash).text)
               : json_null();
}

static bool is_remembered_transformer(ModelSource *source, const json_t *remembered) {
    const json_t *recorded = json_object_get(remembered, FINGERPRINT_KEY);
    json_t *own = json_is_string(recorded) ? transformer_fingerprint(source) : NULL;
    bool is_same = json_equal(own, recorded);
    json_decref(own);
    return is_same;
}

static bool can_be_found(const char *name) {
    ModelLocation place = location_new("", name);
    Error absent;
    bool found = name && (!strcmp(name, PLACE_NONE) || location_find(&place, &absent));
    location_free(&place);
    return found;
}

// The same transformer in another place keeps its variant. It keeps its separate parts too, unless it is a
// second folder, which has parts of its own.
static void recall_for_copy(ModelSource *source, const json_t *remembered, const char **variant) {
    if (!is_remembered_transformer(source, remembered))
        return;
    *variant = *variant ? *variant : json_string_value(json_object_get(remembered, CACHE_MODEL_VARIANT));
    if (!source->places[PLACE_MODEL].is_file &&
        can_be_found(json_string_value(json_object_get(remembered, "model"))))
        return;
    for (int i = 0; i < PLACE_COUNT; i++) {
        const char *part = json_string_value(json_object_get(remembered, place_kinds[i].key));
        if (!source->places[i].name && can_be_found(part))
            source->places[i] = location_new(place_kinds[i].flag, part);
    }
}

static bool name_variant(ModelSource *source, const char *given, Error *error) {
    const char *model = model_source_name(source);
    json_t *described = given             ? builtin_model_by_name(given)
                        : source->builtin ? json_incref(source->builtin)
                                          : builtin_model_by_hub_id(model);
    bool fits = described && pipeline_of_builtin(described) == source->pipeline;
    source->variant = fits ? string_copy(json_string_value(json_object_get(described, "name"))) : NULL;
    source->variant_is_given = given != NULL;
    json_decref(described);
    return fits || !given ||
           fail_usage(error,
                      "--model-variant %s contradicts --model %s, which is %s; give one of that family",
                      given, model, source->pipeline->title);
}

static bool name_components(ModelSource *source, bool lacks_t5, Error *error) {
    const Family *pipeline = source->pipeline;
    const char *t5 = source->places[PLACE_T5].name;
    bool has_t5 = t5 ? strcmp(t5, PLACE_NONE) != 0 : !lacks_t5;
    if (!has_t5 && !pipeline->t5_is_optional)
        return fail_usage(error, "--t5xxl none is for SD3, and %s needs T5; leave it out", pipeline->title);
    if (source->places[PLACE_CLIP_G].name && !pipeline->text[TEXT_CLIP_G].encoder)
        return fail_usage(error, "--clip-g is for SD3, and %s has no such encoder; leave it out",
                          pipeline->title);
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

// Parts are opened as they are needed, but no output may replace one that this tool leaves unread.
static void add_inputs(ModelSource *source) {
    Error reported_later;
    for (ModelLocation *place = source->places + (source->builtin != NULL);
         place < source->places + PLACE_COUNT; place++)
        if (place->name && strcmp(place->name, PLACE_NONE) != 0 && location_find(place, &reported_later))
            inputs_add(place->path);
}

bool model_source_open(const ModelOptions *options, ModelSource **source, Error *error) {
    ModelSource *opened = NEW(ModelSource, 1);
    for (int i = 0; i < PLACE_COUNT; i++)
        opened->places[i] = location_new(
            place_kinds[i].flag, *(const char *const *)((const char *)options + place_kinds[i].offset));
    for (int i = 0; i < COMPONENT_COUNT; i++)
        opened->components[i].kind = &component_kinds[i];
    opened->components[TRANSFORMER].name = "transformer";
    const char *variant = options->variant;
    bool lacks_t5 = false, ok = find_model(opened, &lacks_t5, error);
    if (ok)
        recall_for_copy(opened, options->remembered, &variant);
    ok = ok && name_components(opened, lacks_t5, error) && name_variant(opened, variant, error);
    if (ok)
        add_inputs(opened);
    else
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
        location_free(&source->places[i]);
    location_free(&source->above);
    json_decref(source->builtin);
    free(source->variant);
    free(source);
}

const char *model_source_name(const ModelSource *source) {
    return source->places[PLACE_MODEL].name;
}

bool model_source_is_builtin(const ModelSource *source) {
    return source->builtin != NULL;
}

char *model_source_title(const ModelSource *source) {
    const ModelLocation *model = &source->places[PLACE_MODEL];
    if (!model->path || hub_is_id(model->name))
        return string_copy(model->name);
    bool is_part = !strcmp(path_name(model->name), source->components[TRANSFORMER].name);
    char *whole = is_part ? path_directory(model->name) : string_copy(model->name);
    char *title = string_copy(path_name(whole));
    free(whole);
    return title;
}

const char *model_source_variant(const ModelSource *source) {
    return source->variant;
}

const Family *model_source_family(const ModelSource *source) {
    return source->pipeline;
}

TextComponents model_source_text(const ModelSource *source, TextEncoderKind kind) {
    return (TextComponents){source->components[ENCODERS + kind].name,
                            source->components[TOKENIZERS + kind].name};
}

json_t *model_source_to_json(ModelSource *source) {
    json_t *object = json_object();
    for (int i = 0; i < PLACE_COUNT; i++)
        if (source->places[i].name)
            json_object_set_new(object, place_kinds[i].key, json_text(source->places[i].name));
    if (source->variant_is_given)
        json_object_set_new(object, CACHE_MODEL_VARIANT, json_string(source->variant));
    bool has_more = json_object_size(object) > 1;
    json_object_set_new(object, FINGERPRINT_KEY, has_more ? transformer_fingerprint(source) : json_null());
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
    options->remembered = same ? NULL : remembered;
    if (same && !options->variant)
        options->variant = json_string_value(json_object_get(remembered, CACHE_MODEL_VARIANT));
}

// The families' VAEs have the same shapes, and other latents.
static void check_vae_family(const ModelSource *source, const ModelLocation *place) {
    const Family *own;
    bool lacks_t5;
    Error unknown;
    if (directory_has(place->path, "model_index.json") &&
        pipeline_identify(place, &own, &lacks_t5, &unknown) && own != source->pipeline)
        log_warning("--vae %s is %s's, and a %s model cannot use its latents unless it was trained on them",
                    place->name, own->title, source->pipeline->title);
}

// Where a flag that names a separate part has it, or NULL if the part is to be the model's own.
static bool find_separate(ModelLocation *place, const Component *component, char **directory, Error *error) {
    if (!location_find(place, error))
        return false;
    ptrdiff_t index = component->kind - component_kinds;
    if (index >= TOKENIZERS)
        return part_find_tokenizer(place, (TextEncoderKind)(index - TOKENIZERS), directory, error);
    *directory = index == ENCODERS + TEXT_T5 ? part_find_t5(place) : part_find(place, component->name);
    return true;
}

// Leaves the component as it is if the place was not given, or lacks this tokenizer.
static bool try_place(ModelLocation *place, Component *component, Error *error) {
    if (component->place || !place->name)
        return true;
    if (!find_separate(place, component, &component->directory, error))
        return false;
    component->place = component->directory ? place : NULL;
    return true;
}

// ComfyUI has one tokenizer for both CLIPs.
static bool locate_tokenizer_of_file(ModelSource *source, Component *component, Error *error) {
    ModelLocation *places[] = {&source->places[PLACE_TOKENIZER], &source->above};
    if (!try_place(&source->above, component, error))
        return false;
    bool is_clip_g = component == &source->components[TOKENIZERS + TEXT_CLIP_G];
    for (int i = 0; is_clip_g && !component->place && i < COUNT_OF(places); i++) {
        if (places[i]->name && !part_find_tokenizer(places[i], TEXT_CLIP_L, &component->directory, error))
            return false;
        component->place = component->directory ? places[i] : NULL;
        component->is_borrowed = component->directory != NULL;
    }
    return component->place || fail(error,
                                    "--model %s is a single file, and no %s tokenizer was given or lies "
                                    "above it; give --tokenizer a ComfyUI checkout or the model's "
                                    "diffusers folder",
                                    model_source_name(source), component->kind->title);
}

bool source_locate(ModelSource *source, const char *name, Component **located, Error *error) {
    Component *component = source->components;
    while (!component->name || strcmp(component->name, name) != 0) {
        component++;
        assert(component < source->components + COMPONENT_COUNT);
    }
    *located = component;
    ModelLocation *model = &source->places[PLACE_MODEL],
                  *separate = &source->places[component->kind->override];
    bool is_new = !component->place;
    if (separate != model && !try_place(separate, component, error))
        return false;
    if (is_new && component->place == &source->places[PLACE_VAE])
        check_vae_family(source, separate);
    if (component->place || source->builtin)
        return true;
    if (model->is_file && component->kind->override == PLACE_TOKENIZER)
        return locate_tokenizer_of_file(source, component, error);
    // --model may name a transformer's own folder.
    bool may_be_own =
        component == &source->components[TRANSFORMER] && directory_has(model->path, component->kind->config);
    component->place = model;
    component->directory =
        may_be_own || model->is_file ? part_find(model, name) : path_join(model->path, name);
    return true;
}

bool source_require_file(const Component *component, const char *name, Error *error) {
    if (directory_has(component->directory, name))
        return true;
    location_report_missing(component->place, component->directory, name, error);
    return false;
}

static bool require_real(const ModelSource *source, const Component *component, Error *error) {
    return component->place ||
           fail_usage(error,
                      "--model %s is a description, with no files; give a diffusers folder, or the hub id %s",
                      model_source_name(source),
                      json_string_value(json_object_get(json_object_get(source->builtin, "hub"), "id")));
}

bool model_source_tensors(ModelSource *source, const char *name, const TensorFiles **files, Error *error) {
    Component *component;
    bool ok = source_locate(source, name, &component, error) && require_real(source, component, error);
    assert(component->kind->weight_stem);
    ok = ok && (component->tensors || open_tensors(source, component, error));
    *files = component->tensors;
    return ok;
}

const TensorFiles *model_source_tensors_if_any(ModelSource *source, const char *name) {
    const TensorFiles *files;
    Error ignored;
    return model_source_tensors(source, name, &files, &ignored) ? files : NULL;
}

bool model_source_file(ModelSource *source, const char *name, const char *file, const char **path,
                       Error *error) {
    Component *component;
    if (!source_locate(source, name, &component, error) || !require_real(source, component, error) ||
        !source_require_file(component, file, error))
        return false;
    int slot = 0;
    while (strcmp(component->kind->files[slot], file) != 0) {
        slot++;
        assert(slot < MAX_COMPONENT_FILES && component->kind->files[slot]);
    }
    if (!component->paths[slot])
        component->paths[slot] = path_join(component->directory, file);
    inputs_add(component->paths[slot]);
    *path = component->paths[slot];
    return true;
}

bool source_has_vocab_file(const Component *component) {
    return component->kind != &component_kinds[TOKENIZERS + TEXT_T5] &&
           (directory_has(component->directory, "vocab.json") ||
            !directory_has(component->directory, "tokenizer.json"));
}

bool model_source_clip_tokenizer(ModelSource *source, const char *name, const char **path,
                                 const char **merges_path, Error *error) {
    Component *component;
    *merges_path = NULL;
    if (!source_locate(source, name, &component, error) || !require_real(source, component, error))
        return false;
    return source_has_vocab_file(component)
               ? model_source_file(source, name, "vocab.json", path, error) &&
                     model_source_file(source, name, "merges.txt", merges_path, error)
               : model_source_file(source, name, "tokenizer.json", path, error);
}

bool model_source_borrows_clip_g_tokenizer(const ModelSource *source) {
    return source->components[TOKENIZERS + TEXT_CLIP_G].is_borrowed;
}

bool model_source_is_from_above(ModelSource *source, const char *name) {
    Component *component;
    Error absent;
    return source_locate(source, name, &component, &absent) && component->place == &source->above;
}
