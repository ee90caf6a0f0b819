#include "adapters/lora_file.h"

#include "adapters/targets.h"
#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "engine/state_file.h"

#include <math.h>
#include <stdio.h>

#define METADATA_KEY "lora_adapter_metadata"
#define KEY_PREFIX LORA_KEY_PREFIX

// The first few names of a list that may be long, for a message.
typedef struct {
    char text[768];
    int count;
} NameList;

static void list_name(NameList *list, const char *name) {
    size_t used = strlen(list->text);
    if (list->count <= 3)
        snprintf(list->text + used, sizeof list->text - used, "%s%.200s", used ? ", " : "",
                 list->count < 3 ? name : "...");
    list->count++;
}

// The module that a key names, if the key ends with this suffix; else NULL.
static char *module_of(const char *key, const char *suffix) {
    int length = (int)strlen(key) - (int)strlen(KEY_PREFIX) - (int)strlen(suffix);
    if (length <= 0 || strncmp(key, KEY_PREFIX, strlen(KEY_PREFIX)) != 0 || !path_has_suffix(key, suffix))
        return NULL;
    return string_format("%.*s", length, key + strlen(KEY_PREFIX));
}

static const TensorInfo *find_tensor(const LoraFile *file, const char *module, const char *suffix) {
    char *name = string_format(KEY_PREFIX "%s%s", module, suffix);
    const TensorInfo *tensor = tensor_files_find(file->tensors, name);
    free(name);
    return tensor;
}

// Whether the key belongs to a layer that has both matrices. A's key adds the layer.
static bool take_key(LoraFile *file, const char *key) {
    for (int i = 0; i <= LORA_PARTS; i++) {
        char *module = module_of(key, i < LORA_PARTS ? lora_suffixes[i] : ".alpha");
        if (!module)
            continue;
        LoraFileLayer layer = {.module = module};
        for (int part = 0; part < LORA_PARTS; part++)
            layer.parts[part] = find_tensor(file, module, lora_suffixes[part]);
        bool whole = layer.parts[LORA_A] && layer.parts[LORA_B];
        file->is_dora = file->is_dora || i == LORA_MAGNITUDE;
        if (whole && i == LORA_A)
            APPEND(file->layers, file->layer_count, layer);
        else
            free(module);
        return whole;
    }
    return false;
}

// As PEFT does: the first pattern that is the module, or its end after a dot, overrides lora_alpha.
static const json_t *metadata_alpha(const json_t *metadata, const char *module) {
    const char *pattern;
    const json_t *alpha;
    json_object_foreach(json_object_get(metadata, KEY_PREFIX "alpha_pattern"), pattern, alpha) {
        if (module_matches(module, pattern, strlen(pattern)))
            return alpha;
    }
    return json_object_get(metadata, KEY_PREFIX "lora_alpha");
}

static bool read_scale(const LoraFile *file, const json_t *metadata, LoraFileLayer *layer, Error *error) {
    const TensorInfo *a = layer->parts[LORA_A], *b = layer->parts[LORA_B];
    const TensorInfo *stored = find_tensor(file, layer->module, ".alpha");
    layer->rank = a->shape[0];
    if (a->rank != 2 || b->rank != 2 || b->shape[1] != layer->rank || layer->rank < 1 ||
        layer->rank > LORA_MAX_RANK)
        return fail(error, "%s: %s is %s and its B is %s; they must share a rank of 1 to %d", a->path,
                    a->name, format_shape(a->rank, a->shape).text, format_shape(b->rank, b->shape).text,
                    LORA_MAX_RANK);
    const TensorInfo *magnitude = layer->parts[LORA_MAGNITUDE];
    if (magnitude && (magnitude->rank != 1 || magnitude->count != b->shape[0]))
        return fail(error, "%s: %s must have one value for each row of B; save the adapter again", a->path,
                    magnitude->name);
    const json_t *declared = metadata_alpha(metadata, layer->module);
    float alpha = json_is_number(declared) ? (float)json_number_value(declared) : (float)layer->rank;
    if (stored && (stored->count != 1 || !stored->has_type || !dtype_is_floating(stored->type)))
        return fail(error, "%s: %s must be one floating-point number; save the adapter again", a->path,
                    stored->name);
    if (stored && !tensor_read(stored, 0, 1, &alpha, DTYPE_F32, error))
        return false;
    bool stabilised = json_is_true(json_object_get(metadata, KEY_PREFIX "use_rslora"));
    layer->scale = alpha / (stabilised ? sqrt((double)layer->rank) : (double)layer->rank);
    return true;
}

bool lora_file_open(const char *path, LoraFile *file, Error *error) {
    *file = (LoraFile){0};
    if (!tensor_files_open(path, &file->tensors, error))
        return false;
    NameList unknown = {0};
    for (int64_t i = 0; i < tensor_files_count(file->tensors); i++)
        if (!take_key(file, tensor_files_at(file->tensors, i)->name))
            list_name(&unknown, tensor_files_at(file->tensors, i)->name);
    if (unknown.count || !file->layer_count)
        return fail(error,
                    "%s: %d keys are not part of a transformer LoRA (%s); give a file in diffusers' layout, "
                    "with pairs of transformer.LAYER.lora_A.weight and lora_B.weight",
                    path, unknown.count, unknown.text);

    const char *text = tensor_files_metadata(file->tensors, METADATA_KEY);
    JsonFile metadata = {0};
    bool ok = !text || json_file_parse(path, text, (int64_t)strlen(text), &metadata, error);
    for (int i = 0; ok && i < file->layer_count; i++)
        ok = read_scale(file, metadata.root, &file->layers[i], error);
    json_file_close(&metadata);
    return ok;
}

void lora_file_close(LoraFile *file) {
    for (int i = 0; i < file->layer_count; i++)
        free(file->layers[i].module);
    free(file->layers);
    tensor_files_close(file->tensors);
    *file = (LoraFile){0};
}

const LoraFileLayer *lora_file_find(const LoraFile *file, const char *module) {
    for (int i = 0; i < file->layer_count; i++)
        if (strcmp(file->layers[i].module, module) == 0)
            return &file->layers[i];
    return NULL;
}

bool lora_file_check(const LoraFile *file, const Lora *lora, const char *remedy, Error *error) {
    NameList strangers = {0};
    for (int i = 0; i < file->layer_count; i++) {
        const LoraFileLayer *stored = &file->layers[i];
        const LoraLayer *layer = lora_find(lora, stored->module);
        if (!layer || stored->rank > layer->rank || stored->parts[LORA_A]->shape[1] != layer->inputs ||
            stored->parts[LORA_B]->shape[0] != layer->outputs)
            list_name(&strangers, stored->parts[LORA_A]->name);
    }
    return !strangers.count ||
           fail(error, "%s: %d layers have no place here, or another size (%s); %s",
                tensor_files_label(file->tensors), strangers.count, strangers.text, remedy);
}

static char *describe(const Lora *lora) {
    json_t *modules = json_array();
    for (int i = 0; i < lora->layer_count; i++)
        json_array_append_new(modules, json_string(lora->layers[i].module));
    json_int_t rank = lora->layers[0].rank;
    // diffusers' loader needs the empty patterns.
    json_t *metadata =
        json_pack("{s:I, s:I, s:o, s:{}, s:{}, s:b}", KEY_PREFIX "r", rank, KEY_PREFIX "lora_alpha", rank,
                  KEY_PREFIX "target_modules", modules, KEY_PREFIX "rank_pattern", KEY_PREFIX "alpha_pattern",
                  KEY_PREFIX "use_dora", lora->settings.is_dora);
    char *text = json_to_text(metadata, false);
    json_decref(metadata);
    return text;
}

bool lora_file_save(const char *path, const Lora *lora, Runtime *runtime, StateKind state, DType type,
                    Error *error) {
    TensorWriter *writer = tensor_writer_new(path);
    char *metadata = describe(lora);
    tensor_writer_metadata(writer, "format", "pt");
    tensor_writer_metadata(writer, METADATA_KEY, metadata);
    int parts = lora_part_count(lora), count = lora->layer_count * parts;
    for (int i = 0; i < count; i++) {
        const TrainedTensor *tensor = lora_tensor(runtime, &lora->layers[i / parts], (LoraPart)(i % parts));
        tensor_writer_declare(writer, tensor->name, i % parts == LORA_MAGNITUDE ? DTYPE_F32 : type,
                              tensor->rank, tensor->shape);
    }
    bool ok = true;
    for (int i = 0; ok && i < count; i++)
        ok = state_append_tensor(runtime, state,
                                 lora_tensor(runtime, &lora->layers[i / parts], (LoraPart)(i % parts)),
                                 i % parts == LORA_B ? lora->settings.scale : 1, writer, error);
    ok = ok && tensor_writer_commit(writer, error);
    tensor_writer_close(writer);
    free(metadata);
    return ok;
}
