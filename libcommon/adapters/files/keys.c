#include "adapters/files/keys.h"

#include "base/files.h"
#include "base/memory.h"
#include "base/name_list.h"

#include <stdio.h>

// One file may mix these. Any other prefix must be the same on every key, as a wrapper's is.
static const char *const usual_prefixes[] = {
    "",           ADAPTER_KEY_PREFIX,  PEFT_KEY_PREFIX, ORIGINAL_KEY_PREFIX,
    "lora_unet_", "lora_transformer_", "lycoris_"};

// torch.compile, FSDP and activation checkpointing put these into a name, wherever they wrap a module.
static const char *const inner_wrappers[] = {"_orig_mod", "_fsdp_wrapped_module",
                                             "_checkpoint_wrapped_module"};

// Trained embeddings count too: OneTrainer's bundle_emb and ai-toolkit's emb_params.
static bool is_for_encoder(const char *key) {
    static const char *const starts[] = {"lora_te", "bundle_emb.", "emb_params", "clip_l", "clip_g", "t5"};
    for (int i = 0; i < COUNT_OF(starts); i++)
        if (string_starts_with(key, starts[i]))
            return true;
    return strstr(key, "text_encoder") || strstr(key, "text_model.");
}

bool adapter_key_is_for_other_model(const char *key) {
    return is_for_encoder(key) || strstr(key, "controlnet");
}

static char *unwrapped(const char *key) {
    char *name = string_copy(key);
    for (int i = 0; i < COUNT_OF(inner_wrappers); i++) {
        size_t length = strlen(inner_wrappers[i]);
        for (char *at; (at = strstr(name, inner_wrappers[i])) && at[length];)
            memmove(at, at + length + 1, strlen(at + length));
    }
    return name;
}

// A key, taken apart: PREFIX LAYER ENDING, with PEFT's name for the adapter perhaps inside the ending, as in
// ".lora_A.default.weight".
typedef struct {
    char *name;               // the prefix and the layer; the caller frees it
    const char *adapter_name; // or ""
    int role;                 // -1 if the ending is unknown
    const AdapterKind *kind;  // the first that has such a part
    ptrdiff_t layer_start;    // in the name; -1 if no family has the layer
    StoredLayer layer;        // without tensors
} ParsedKey;

static bool cut_suffix(char *text, const char *suffix) {
    bool has = path_has_suffix(text, suffix);
    if (has)
        text[strlen(text) - strlen(suffix)] = '\0';
    return has;
}

// Tries this many of each part's endings.
static int cut_part_ending(ParsedKey *key, int endings) {
    for (const AdapterKind *const *kind = adapter_kinds; (key->kind = *kind); kind++)
        for (int part = 0; part < key->kind->part_count; part++)
            for (int i = 0; i < endings && key->kind->parts[part]->endings[i]; i++)
                if (cut_suffix(key->name, key->kind->parts[part]->endings[i]))
                    return part;
    return -1;
}

// Gives the key's role.
static int cut_ending(ParsedKey *key) {
    cut_suffix(key->name, ".weight");
    if (cut_suffix(key->name, ".alpha") || cut_suffix(key->name, ".lora_alpha"))
        return ROLE_ALPHA;
    if (cut_suffix(key->name, ".lokr_w1_b")) {
        key->kind = &whole_lokr_kind;
        return ROLE_W1_B;
    }
    int part = cut_part_ending(key, MAX_KEY_ENDINGS);
    char *dot = strrchr(key->name, '.');
    if (part >= 0 || !dot || !strcmp(dot, ".bias"))
        return part;
    *dot = '\0';
    key->adapter_name = dot + 1;
    return cut_part_ending(key, 1);
}

// A side is capped, so that a product of two cannot overflow.
static PartSize matrix_size(const TensorInfo *t) {
    bool has_size = t->rank && t->count;
    return (PartSize){has_size ? min_i64(t->shape[0], INT32_MAX) : 0,
                      has_size ? min_i64(t->count / t->shape[0], INT32_MAX) : 0};
}

LayerSides stored_layer_sides(const StoredLayer *layer) {
    const TensorInfo *const *t = layer->tensors;
    if (!layer->kind->is_kronecker)
        return (LayerSides){matrix_size(t[LORA_A]).cols, matrix_size(t[LORA_B]).rows};
    return (LayerSides){matrix_size(t[t[ROLE_W1_B] ? ROLE_W1_B : LOKR_W1]).cols *
                            matrix_size(t[t[LOKR_W2_B] ? LOKR_W2_B : LOKR_W2]).cols,
                        matrix_size(t[LOKR_W1]).rows * matrix_size(t[LOKR_W2]).rows};
}

bool stored_layer_read_as(const Family *family, StoredLayer *layer) {
    LayerNames *names = &layer->names;
    layer->has_original_name = !layer_find(family->naming, BY_DIFFUSERS_NAME, layer->name, names);
    if (layer->has_original_name)
        return layer_find(family->naming, BY_ORIGINAL_NAME, layer->name, names);
    memmove(names->parts[0], names->parts[names->part], LAYER_NAME_BYTES);
    names->sizes[0] = names->sizes[names->part];
    names->part_count = 1;
    return true;
}

static bool identify(const char *name, StoredLayer *layer) {
    *layer = (StoredLayer){0};
    if (snprintf(layer->name, sizeof layer->name, "%s", name) >= (int)sizeof layer->name)
        return false;
    for (int i = 0; families[i]; i++)
        layer->families |= (FamilySet)stored_layer_read_as(families[i], layer) << i;
    return layer->families;
}

static bool is_usual_prefix(const char *name, size_t length) {
    for (int i = 0; i < COUNT_OF(usual_prefixes); i++)
        if (strlen(usual_prefixes[i]) == length && string_starts_with(name, usual_prefixes[i]))
            return true;
    return false;
}

// Gives the length of the shortest prefix after which a layer's name follows, or -1. No wrapper is called a
// block, so a layer inside another model's block does not pass for one of the final layers.
static ptrdiff_t find_layer(const char *name, StoredLayer *layer) {
    const char *block = strstr(name, "block"), *last_dot = strrchr(name, '.');
    for (const char *at = name; *at && (!block || at <= block); at++) {
        bool is_boundary = at == name || at[-1] == '.' || (at[-1] == '_' && (!last_dot || last_dot < at));
        if ((is_boundary || is_usual_prefix(name, (size_t)(at - name))) && identify(at, layer))
            return at - name;
        // Do not mistake the "single_" of "single_transformer_blocks" for a prefix.
        if (string_starts_with(at, "single_"))
            break;
    }
    return -1;
}

static ParsedKey parse_key(const char *text) {
    ParsedKey key = {unwrapped(text), .adapter_name = ""};
    key.role = cut_ending(&key);
    key.layer_start = key.role < 0 ? -1 : find_layer(key.name, &key.layer);
    return key;
}

static bool has_usual_prefix(const ParsedKey *key) {
    return key->layer_start >= 0 && is_usual_prefix(key->name, (size_t)key->layer_start);
}

typedef struct {
    StoredLayers *layers;
    json_t *indices;    // of the layers so far, by name
    char *prefix;       // of the first layer; "" if it is a usual one
    char *adapter_name; // in the first key that has one
    bool is_mixed;      // a later key had another prefix or name
} Grouper;

// Whether the text equals `*first`, which the first call sets.
static bool agrees(Grouper *grouper, char **first, const char *text, size_t length) {
    if (!*first)
        *first = string_format("%.*s", (int)length, text);
    bool is_same = strlen(*first) == length && string_starts_with(text, *first);
    grouper->is_mixed = grouper->is_mixed || !is_same;
    return is_same;
}

// Adds the layer if it is new. NULL if the key does not belong in this file.
static StoredLayer *layer_of(Grouper *grouper, ParsedKey *key) {
    if (key->role < 0 || adapter_key_is_for_other_model(key->name) ||
        (*key->adapter_name &&
         !agrees(grouper, &grouper->adapter_name, key->adapter_name, strlen(key->adapter_name))) ||
        key->layer_start < 0 ||
        !agrees(grouper, &grouper->prefix, key->name, has_usual_prefix(key) ? 0 : (size_t)key->layer_start))
        return NULL;
    StoredLayers *layers = grouper->layers;
    const char *name = key->name + key->layer_start, *peft = strstr(key->name, PEFT_KEY_PREFIX);
    const json_t *index = json_object_get(grouper->indices, name);
    if (index)
        return &layers->items[json_integer_value(index)];
    peft = peft && strlen(peft) < sizeof key->layer.peft_name ? peft + strlen(PEFT_KEY_PREFIX) : name;
    snprintf(key->layer.peft_name, sizeof key->layer.peft_name, "%s", peft);
    json_object_set_new(grouper->indices, name, json_integer(layers->count));
    APPEND(layers->items, layers->count, key->layer);
    return &layers->items[layers->count - 1];
}

static bool add_tensor(Grouper *grouper, AdapterFile *file, const TensorInfo *tensor) {
    ParsedKey key = parse_key(tensor->name);
    StoredLayer *layer = layer_of(grouper, &key);
    free(key.name);
    if (!layer || layer->tensors[key.role] ||
        (file->kind && key.kind && file->kind->is_kronecker != key.kind->is_kronecker))
        return false;
    layer->tensors[key.role] = tensor;
    layer->kind = adapter_kind_covering(layer->kind, key.kind);
    file->kind = adapter_kind_covering(file->kind, key.kind);
    return true;
}

static void list_if_incomplete(const StoredLayer *layer, NameList *unknown) {
    bool is_complete = layer->kind;
    for (int part = 0; is_complete && part < layer->kind->part_count; part++)
        is_complete = layer->tensors[part];
    // A LoKr's factor is either whole, or an a with a b.
    const TensorInfo *const *t = layer->tensors;
    if (is_complete && layer->kind->is_kronecker)
        is_complete = !strstr(t[LOKR_W1]->name, ".lokr_w1_a") == !t[ROLE_W1_B] &&
                      !strstr(t[LOKR_W2]->name, ".lokr_w2_a") == !t[LOKR_W2_B];
    for (int role = 0; !is_complete && role < ROLE_COUNT; role++)
        if (layer->tensors[role])
            name_list_add(unknown, layer->tensors[role]->name);
}

// The advice follows from what the keys look like.
static bool refuse(const TensorFiles *files, const NameList *unknown, bool is_mixed, Error *error) {
    const char
        *remedy = "give an adapter in diffusers', kohya's or XLabs' layout, with an A and a B for each layer",
        *titles = "";
    if (tensor_files_mention(files, ".hada_w")) {
        remedy = "LyCORIS's LoHa is not read, so give a LoRA, DoRA or LoKr";
    } else if (tensor_files_mention(files, "input_blocks") || tensor_files_mention(files, "down_blocks")) {
        remedy = "they are a UNet's, as in SD 1.5 and SDXL, so give an adapter for ";
        titles = family_titles();
    } else if (tensor_files_mention(files, "controlnet")) {
        remedy = "they are a ControlNet's, so give an adapter for the transformer itself";
    } else if (is_mixed) {
        remedy = "the other keys have another prefix or adapter name, so give one adapter for one model";
    } else if (tensor_files_mention(files, ".lokr_w")) {
        remedy =
            "give a LoKr with a w1 and a w2 for each layer, and no magnitudes, Tucker cores or LoRA layers";
    } else if (!tensor_files_mention(files, "lora") && !tensor_files_mention(files, "lycoris") &&
               tensor_files_mention(files, ".bias")) {
        remedy = "it is a whole model, so give it to --model";
    }
    const char *path = tensor_files_label(files);
    return unknown->count ? fail(error, "%s: %d keys are not part of a transformer LoRA (%s); %s%s", path,
                                 unknown->count, unknown->text, remedy, titles)
                          : fail(error, "%s has no layer of a transformer LoRA; %s%s", path, remedy, titles);
}

bool adapter_keys_group(AdapterFile *file, StoredLayers *layers, Error *error) {
    const TensorFiles *files = file->tensors;
    Grouper grouper = {layers, .indices = json_object()};
    // If any key has a usual prefix, those with another are the ones to refuse, even if they come first.
    for (int64_t i = 0; !grouper.prefix && i < tensor_files_count(files); i++) {
        ParsedKey key = parse_key(tensor_files_at(files, i)->name);
        if (has_usual_prefix(&key))
            grouper.prefix = string_copy("");
        free(key.name);
    }
    // In a file with a LoKr's factors, the parts of other kinds are the ones to refuse, even if they come
    // first.
    bool has_lokr_key = false;
    for (int64_t i = 0; !has_lokr_key && i < tensor_files_count(files); i++)
        has_lokr_key = strstr(tensor_files_at(files, i)->name, ".lokr_w") &&
                       !is_for_encoder(tensor_files_at(files, i)->name);
    file->kind = has_lokr_key ? &lokr_kind : NULL;
    NameList unknown = {0};
    for (int64_t i = 0; i < tensor_files_count(files); i++) {
        const TensorInfo *tensor = tensor_files_at(files, i);
        if (is_for_encoder(tensor->name))
            file->encoder_keys++;
        else if (!add_tensor(&grouper, file, tensor))
            name_list_add(&unknown, tensor->name);
    }
    json_decref(grouper.indices);
    free(grouper.prefix);
    free(grouper.adapter_name);
    for (int i = 0; i < layers->count; i++)
        list_if_incomplete(&layers->items[i], &unknown);
    return (layers->count && !unknown.count) || refuse(files, &unknown, grouper.is_mixed, error);
}
