// ai-toolkit chooses layers by parts of their names, which for some models are not diffusers' names.
#include "peers/ai_toolkit.h"

enum { LISTED_BLOCKS = 64, MAX_WORDS = 1000 };

typedef struct {
    json_t *only, *ignored; // arrays of texts
    json_t *matched;        // the set of those that some layer has
    const char *blocks;     // what a layer's name must hold
    bool has_original_names;
} Choice;

static json_t *take_words(Translation *t, const char *key) {
    json_t *given = json_object_get(t->settings, key), *words = json_array();
    if (json_is_array(given) && json_array_size(given) <= MAX_WORDS)
        json_array_extend(words, given);
    else if (given && !json_is_null(given))
        translation_fault(t, "%s takes a list of up to %d parts of layers' names; correct it", key,
                          MAX_WORDS);
    for (size_t i = 0; i < json_array_size(words); i++) {
        AUTO_FREE char *text = json_to_bare_text(json_array_get(words, i));
        json_array_set_new(words, i, json_string_nocheck(text));
    }
    json_object_del(t->settings, key);
    return words;
}

static bool holds_any(const Choice *choice, const json_t *words, const char *name) {
    bool found = false;
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        if (strstr(name, word))
            found = !json_object_set_nocheck(choice->matched, word, json_true());
    }
    return found;
}

static bool is_chosen(const Choice *choice, const char *prefix, int block, const char *layer) {
    AUTO_FREE char *name = prefix ? string_format("transformer.%s%d.%s", prefix, block, layer)
                                  : string_format("transformer.%s", layer);
    if (!strstr(name, choice->blocks))
        return false;
    bool is_ignored = holds_any(choice, choice->ignored, name);
    return (holds_any(choice, choice->only, name) || !json_array_size(choice->only)) && !is_ignored;
}

// Files the layer in `layers_at`, under a pattern of the blocks in which it is chosen.
static void add_layer(const Choice *choice, const LayerGroup *group, const LayerRow *row, const char *layer,
                      json_t *layers_at) {
    AUTO_FREE char *numbers = NULL, *place = NULL, *list = NULL;
    int count = 0, blocks = group->diffusers ? LISTED_BLOCKS : 1;
    for (int block = 0; block < blocks; block++) {
        if (choice->has_original_names ? is_chosen(choice, group->original, block, row->original)
                                       : is_chosen(choice, group->diffusers, block, layer))
            string_append(&numbers, "%s%d", count++ ? "|" : "", block);
    }
    if (!count)
        return;
    place = !group->diffusers ? string_copy("")
            : count == blocks ? string_format("%s+([0-9]).", group->diffusers)
                              : string_format("%s@(%s).", group->diffusers, numbers);
    const char *earlier = json_get_string(layers_at, place);
    if (name_position(layer, earlier) >= 0)
        return;
    list = earlier ? string_format("%s|%s", earlier, layer) : string_copy(layer);
    json_object_set_new(layers_at, place, json_string(list));
}

// One pattern, since each name of a list must match a layer, and a model may have fewer blocks.
static char *choose_layers(const Choice *choice, const WeightNaming *naming) {
    json_auto_t *layers_at = json_object();
    for (const LayerGroup *group = naming->groups; group->rows; group++)
        for (const LayerRow *row = group->rows; row->original; row++)
            for (int part = 0; part < MAX_FUSED_PARTS && row->parts[part]; part++)
                if (row->role != LAYER_NORM_SCALE && row->role != LAYER_FLAT_TABLE)
                    add_layer(choice, group, row, row->parts[part], layers_at);
    char *pattern = NULL;
    const char *place;
    const json_t *layers;
    json_object_foreach(layers_at, place, layers)
        string_append(&pattern, "%s%s@(%s)", pattern ? "|" : "", place, json_string_value(layers));
    return pattern;
}

static void warn_of_unmatched(Translation *t, const Choice *choice, const json_t *words, const char *key) {
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        if (!json_object_get(choice->matched, word))
            translation_warn(t, "lora-target", "%s: no layer that is adapted has '%.80s' in its name", key,
                             word);
    }
}

void ai_toolkit_take_layers(Translation *t) {
    json_auto_t *only = take_words(t, "network.network_kwargs.only_if_contains"),
                *ignored = take_words(t, "network.network_kwargs.ignore_if_contains"),
                *matched = json_object();
    bool blocks_only =
        !setting_text(t, "network.transformer_only") || setting_take_flag(t, "network.transformer_only");
    if ((blocks_only && !json_array_size(only) && !json_array_size(ignored)) ||
        !translation_decides(t, "lora-target"))
        return;
    Choice choice = {only, ignored, matched, blocks_only ? family_text(t, "blocks", "blocks") : "",
                     family_fact(t, "has_original_names")};
    AUTO_FREE char *pattern = NULL;
    for (int i = 0; families[i] && !pattern; i++)
        pattern = strcmp(families[i]->name, t->family) ? NULL : choose_layers(&choice, families[i]->naming);
    warn_of_unmatched(t, &choice, only, "only_if_contains");
    warn_of_unmatched(t, &choice, ignored, "ignore_if_contains");
    if (pattern)
        setting_put(t, "lora_target", "^@(%s)", pattern);
    else
        translation_fault(t, "only_if_contains and ignore_if_contains leave no layer to adapt; correct them");
}
