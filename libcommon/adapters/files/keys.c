#include "adapters/files/keys.h"

#include "base/files.h"
#include "base/memory.h"
#include "base/name_list.h"

#include <stdio.h>

// PEFT's endings may have the adapter's name inside: ".lora_A.default.weight".
static const struct {
    const char *text;
    int role;
    bool may_have_name;
} endings[] = {{".lora_A", LORA_A, true},
               {".lora_B", LORA_B, true},
               {".lora_magnitude_vector", DORA_MAGNITUDE, true},
               {".lora_down", LORA_A, false},
               {".lora_up", LORA_B, false},
               {".lora.down", LORA_A, false},
               {".lora.up", LORA_B, false},
               {".down", LORA_A, false},
               {".up", LORA_B, false},
               {".dora_scale", DORA_MAGNITUDE, false},
               {".magnitude", DORA_MAGNITUDE, false},
               {".alpha", LORA_ALPHA, false},
               {".lora_alpha", LORA_ALPHA, false}};

// One file may mix these. Any other prefix must be the same on every key, as a wrapper's is.
static const char *const usual_prefixes[] = {
    "",           ADAPTER_KEY_PREFIX,  PEFT_KEY_PREFIX, "diffusion_model.",
    "lora_unet_", "lora_transformer_", "lycoris_"};

// torch.compile, FSDP and activation checkpointing put these into a name, wherever they wrap a module.
static const char *const inner_wrappers[] = {"_orig_mod", "_fsdp_wrapped_module",
                                             "_checkpoint_wrapped_module"};

static bool starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

// Trained embeddings count too: OneTrainer's bundle_emb and ai-toolkit's emb_params.
static bool is_for_encoder(const char *key) {
    static const char *const starts[] = {"lora_te", "bundle_emb.", "emb_params", "clip_l", "clip_g", "t5"};
    for (int i = 0; i < COUNT_OF(starts); i++)
        if (starts_with(key, starts[i]))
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

// Cuts the ending off a key, and gives its role, or -1. `*adapter` gets the adapter's name, or "".
static int cut_ending(char *key, const char **adapter) {
    if (path_has_suffix(key, ".weight"))
        key[strlen(key) - strlen(".weight")] = '\0';
    char *dot = strrchr(key, '.');
    for (int has_name = 0; dot && has_name < 2; has_name++) {
        *adapter = has_name ? dot + 1 : "";
        *dot = has_name ? '\0' : '.';
        for (int i = 0; i < COUNT_OF(endings); i++) {
            if (path_has_suffix(key, endings[i].text) &&
                (!has_name || (endings[i].may_have_name && strcmp(*adapter, "bias") != 0))) {
                key[strlen(key) - strlen(endings[i].text)] = '\0';
                return endings[i].role;
            }
        }
    }
    return -1;
}

static bool identify(const char *name, StoredLayer *layer) {
    LayerNames flux, sd3;
    int flux_part, sd3_part;
    bool in_flux = layer_by_diffusers_name(PUBLISHER_BFL, name, &flux, &flux_part);
    bool in_sd3 = layer_by_diffusers_name(PUBLISHER_STABILITY, name, &sd3, &sd3_part);
    layer->has_original_name = !in_flux && !in_sd3;
    if (layer->has_original_name) {
        in_flux = layer_by_original_name(PUBLISHER_BFL, name, &flux);
        in_sd3 = layer_by_original_name(PUBLISHER_STABILITY, name, &sd3);
    }
    if (!in_flux && !in_sd3)
        return false;
    layer->names = in_flux ? flux : sd3;
    if (in_flux && in_sd3)
        layer->names.publisher = PUBLISHER_ANY;
    if (!layer->has_original_name) {
        memcpy(layer->names.parts[0], in_flux ? flux.parts[flux_part] : sd3.parts[sd3_part],
               LAYER_NAME_BYTES);
        layer->names.part_count = 1;
    }
    return true;
}

static bool is_usual_prefix(const char *name, size_t length) {
    for (int i = 0; i < COUNT_OF(usual_prefixes); i++)
        if (strlen(usual_prefixes[i]) == length && starts_with(name, usual_prefixes[i]))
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
        if (starts_with(at, "single_"))
            break;
    }
    return -1;
}

typedef struct {
    AdapterKeys *keys;
    json_t *numbers; // a hash table of the layers so far
    char *prefix;    // of the first layer; "" if it is a usual one
    char *adapter;   // the name in the first key that has one
    bool is_mixed;   // a later key had another
} Sorter;

// Whether the text is the first of its kind, or the same as that.
static bool agrees(Sorter *sorter, char **first, const char *text, size_t length) {
    if (!*first)
        *first = string_format("%.*s", (int)length, text);
    bool is_same = strlen(*first) == length && starts_with(text, *first);
    sorter->is_mixed = sorter->is_mixed || !is_same;
    return is_same;
}

static StoredLayer *layer_named(Sorter *sorter, const char *name) {
    AdapterKeys *keys = sorter->keys;
    StoredLayer fresh = {0};
    ptrdiff_t start = find_layer(name, &fresh);
    if (start < 0 ||
        !agrees(sorter, &sorter->prefix, name, is_usual_prefix(name, (size_t)start) ? 0 : (size_t)start))
        return NULL;
    if (!json_object_get(sorter->numbers, name + start)) {
        const char *peft = strstr(name, PEFT_KEY_PREFIX);
        peft = peft && strlen(peft) < sizeof fresh.peft_name ? peft + strlen(PEFT_KEY_PREFIX) : name + start;
        snprintf(fresh.peft_name, sizeof fresh.peft_name, "%s", peft);
        json_object_set_new(sorter->numbers, name + start, json_integer(keys->count));
        APPEND(keys->layers, keys->count, fresh);
    }
    return keys->layers ? &keys->layers[json_integer_value(json_object_get(sorter->numbers, name + start))]
                        : NULL;
}

static bool place(Sorter *sorter, const TensorInfo *tensor) {
    const char *adapter;
    char *name = unwrapped(tensor->name);
    int role = cut_ending(name, &adapter);
    bool is_known = role >= 0 && !adapter_key_is_for_other_model(name) &&
                    (!*adapter || agrees(sorter, &sorter->adapter, adapter, strlen(adapter)));
    StoredLayer *layer = is_known ? layer_named(sorter, name) : NULL;
    free(name);
    if (!layer || layer->tensors[role])
        return false;
    layer->tensors[role] = tensor;
    if (layer->has_original_name || starts_with(tensor->name, "lora_"))
        sorter->keys->layout = strstr(tensor->name, ".processor.") ? LAYOUT_XLABS : LAYOUT_KOHYA;
    return true;
}

static bool has_usual_prefix(const char *key) {
    const char *adapter;
    char *name = unwrapped(key);
    StoredLayer layer;
    ptrdiff_t start = cut_ending(name, &adapter) < 0 ? -1 : find_layer(name, &layer);
    bool has = start >= 0 && is_usual_prefix(name, (size_t)start);
    free(name);
    return has;
}

static void list_unpaired(const StoredLayer *layer, NameList *unknown) {
    for (int role = 0; !(layer->tensors[LORA_A] && layer->tensors[LORA_B]) && role < LORA_ROLES; role++)
        if (layer->tensors[role])
            name_list_add(unknown, layer->tensors[role]->name);
}

static const char *remedy_for(const TensorFiles *files, bool is_mixed) {
    if (tensor_files_mention(files, ".lokr_w") || tensor_files_mention(files, ".hada_w"))
        return "LyCORIS's LoKr and LoHa are not read, so give a LoRA or DoRA";
    if (tensor_files_mention(files, "input_blocks") || tensor_files_mention(files, "down_blocks"))
        return "they are a UNet's, as in SD 1.5 and SDXL, so give an adapter for FLUX.1 or SD3";
    if (tensor_files_mention(files, "controlnet"))
        return "they are a ControlNet's, so give an adapter for the transformer itself";
    if (is_mixed)
        return "the other keys have another prefix or adapter name, so give one adapter for one model";
    if (!adapter_keys_present(files) && tensor_files_mention(files, ".bias"))
        return "it is a whole model, so give it to --model";
    return "give an adapter in diffusers', kohya's or XLabs' layout, with an A and a B for each layer";
}

bool adapter_keys_sort(const TensorFiles *files, AdapterKeys *keys, Error *error) {
    *keys = (AdapterKeys){0};
    Sorter sorter = {keys, .numbers = json_object()};
    // So that a refusal names the odd keys, wherever they sort.
    for (int64_t i = 0; !sorter.prefix && i < tensor_files_count(files); i++)
        sorter.prefix = has_usual_prefix(tensor_files_at(files, i)->name) ? string_copy("") : NULL;
    NameList unknown = {0};
    for (int64_t i = 0; i < tensor_files_count(files); i++) {
        const TensorInfo *tensor = tensor_files_at(files, i);
        if (is_for_encoder(tensor->name))
            keys->encoder_keys++;
        else if (!place(&sorter, tensor))
            name_list_add(&unknown, tensor->name);
    }
    json_decref(sorter.numbers);
    free(sorter.prefix);
    free(sorter.adapter);
    for (int i = 0; i < keys->count; i++)
        list_unpaired(&keys->layers[i], &unknown);
    const char *path = tensor_files_label(files);
    if (unknown.count)
        return fail(error, "%s: %d keys are not part of a transformer LoRA (%s); %s", path, unknown.count,
                    unknown.text, remedy_for(files, sorter.is_mixed));
    return keys->count ||
           fail(error, "%s has no layer of a transformer LoRA; %s", path, remedy_for(files, false));
}

bool adapter_keys_present(const TensorFiles *files) {
    return tensor_files_mention(files, "lora") || tensor_files_mention(files, "lycoris");
}
