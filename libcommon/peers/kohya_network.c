// The adapter that kohya's programs train: network_module, network_args and their like.
#include "adapters/files/read.h"
#include "base/names.h"
#include "peers/kohya.h"

#define EXPRESSION_ARGUMENTS "network_reg_dims|network_reg_lrs|exclude_patterns|include_patterns"

// The end of a value that holds regular expressions: the quote that its argument began with, or a blank that
// is neither inside brackets nor after a comma.
static char *expression_end(char *value, char quote) {
    int depth = 0;
    char *at = value;
    for (; *at; at++) {
        if (depth <= 0 && (quote ? *at == quote : *at == ' ' && at[-1] != ','))
            break;
        if (*at == '\\' && at[1])
            at++;
        else
            depth += (*at == '[') - (*at == ']');
    }
    return at;
}

// Moves such arguments from `text`, which may hold several, to `arguments`.
static void take_expressions(char *text, json_t *arguments) {
    for (char *at = text; *at;) {
        size_t length = strspn(at, "abcdefghijklmnopqrstuvwxyz_");
        AUTO_FREE char *name = string_prefix(at, length);
        char *end = at + (length ? length : 1);
        if (length && *end == '=' && name_position(name, EXPRESSION_ARGUMENTS) >= 0) {
            char *value = end + 1;
            end = expression_end(value, (char)(at > text && strchr("'\"", at[-1]) ? at[-1] : 0));
            AUTO_FREE char *kept = string_prefix(value, (size_t)(end - value));
            json_object_set_new(arguments, name, json_pack("[o]", json_text(kept)));
            memset(at, ' ', (size_t)(end - at));
        }
        at = end;
    }
}

// As take_keyword_arguments, which would split a regular expression at its brackets and commas.
static json_t *take_arguments(Translation *t) {
    json_auto_t *expressions = json_object();
    const json_t *given = json_object_get(t->settings, "network_args");
    json_t *others = json_array();
    for (size_t i = 0; i < (json_is_array(given) ? json_array_size(given) : 1); i++) {
        const char *item = value_text(t, json_is_array(given) ? json_array_get(given, i) : given);
        AUTO_FREE char *text = string_copy(item ? item : "");
        take_expressions(text, expressions);
        json_array_append_new(others, json_string_nocheck(text));
    }
    json_object_set_new(t->settings, "network_args", others);
    json_t *arguments = take_keyword_arguments(t, "network_args");
    json_object_update(arguments, expressions);
    return arguments;
}

// Leaves those that the table lists for this kind of network.
static void refuse_other_arguments(Translation *t, json_t *arguments, const char *kind) {
    const json_t *lists = peer_section(t->peer, "network_arguments");
    const char *name;
    json_t *values;
    void *next;
    json_object_foreach_safe(arguments, next, name, values) {
        if (peer_list_has(json_get_string(lists, kind), name) ||
            (!strcmp(kind, "lora") && (peer_list_has(family_text(t, "network_arguments", NULL), name) ||
                                       json_object_get(family_fact(t, "part_ranks"), name))))
            continue;
        // A rank of 0 for some layers leaves them out, so it is not "off".
        bool is_on = strstr(name, "_dim") || value_is_on(json_array_get(values, 0));
        if (is_on && !peer_list_has(json_get_string(lists, "not_needed"), name))
            translation_refuse(t, translation_format(t, "network_args: %.80s", name),
                               "remove it to train without");
        json_object_del(arguments, name);
    }
}

static const char *argument_text(Translation *t, const json_t *arguments, const char *name) {
    return value_text(t, json_object_get(arguments, name));
}

static bool argument_is_on(const json_t *arguments, const char *name) {
    return value_is_on(json_array_get(json_object_get(arguments, name), 0));
}

// Returns whether it is a LoKr.
static bool take_lycoris(Translation *t, const json_t *arguments) {
    const char *algorithm = argument_text(t, arguments, "algo"),
               *preset = argument_text(t, arguments, "preset");
    if (algorithm && !name_is_listed(algorithm, "lora|locon|lokr"))
        translation_refuse_value(t, "network_args: algo", algorithm, "set it to lokr or lora");
    const char *presets = json_get_string(peer_section(t->peer, "network_arguments"), "lycoris_presets");
    if (preset && name_position(preset, presets) < 0 && translation_decides(t, "lora-target"))
        translation_refuse_value(t, "network_args: preset", preset,
                                 "set it to full, and choose the layers with lora_target");
    if (argument_is_on(arguments, "dora_wd")) {
        setting_put_text(t, "use_dora", "true");
        setting_imply(t, true, "save_format", "diffusers"); // kohya's layout cannot hold our DoRA
        if (json_object_get(arguments, "wd_on_output") && !argument_is_on(arguments, "wd_on_output"))
            translation_refuse(t, "network_args: wd_on_output=False", "DoRA scales the outputs; remove it");
    }
    if (family_fact(t, "lycoris_target"))
        setting_imply(t, true, "lora_target", family_text(t, "lycoris_target", ""));
    return algorithm && !strcasecmp(algorithm, "lokr");
}

static void take_kind(Translation *t, const json_t *arguments, bool is_lokr) {
    const char *key =
        argument_is_on(arguments, "loraplus_unet_lr_ratio") ? "loraplus_unet_lr_ratio" : "loraplus_lr_ratio";
    if (argument_is_on(arguments, key) && is_lokr)
        translation_warn_in_train(t, "%s has no effect on a LoKr, here or in %s", key, peer_title(t->peer));
    else if (argument_is_on(arguments, key))
        setting_put_text(t, "loraplus_ratio", argument_text(t, arguments, key));
    if (!is_lokr)
        return;
    setting_put_text(t, "use_lokr", "true");
    if (json_object_get(arguments, "factor"))
        setting_put_text(t, "lokr_factor", argument_text(t, arguments, "factor"));
    if (argument_is_on(arguments, "full_matrix"))
        setting_put_text(t, "lokr_full_matrix", "true");
}

static void take_module(Translation *t) {
    const char *module = setting_take(t, "network_module");
    const char *kind = module ? json_get_string(peer_section(t->peer, "networks"), module) : NULL;
    if (module && !kind &&
        (!string_starts_with(module, "networks.lora") || !is_family_name(t, "network_module", module)))
        translation_refuse_value(t, "network_module", module,
                                 translation_format(t, "set it to %s, or to networks.lokr",
                                                    list_family_names(t, "network_module", " or ")));
    kind = kind ? kind : "lora";
    json_auto_t *arguments = take_arguments(t);
    refuse_other_arguments(t, arguments, kind);
    take_kind(t, arguments, !strcmp(kind, "lycoris") ? take_lycoris(t, arguments) : !strcmp(kind, "lokr"));
    kohya_take_layers(t, arguments);
}

static void take_rank(Translation *t) {
    if (setting_is_on(t, "init_lora") && setting_take_flag(t, "dim_from_weights")) {
        setting_drop(t, "lora_rank", "lora-rank", "with dim_from_weights");
        setting_drop(t, "network_alpha", "lora-alpha", "with dim_from_weights");
    }
    double rank;
    if (setting_is_on(t, "use_lokr") && text_to_real(setting_chosen(t, "lora_rank"), &rank) &&
        rank > ADAPTER_MAX_RANK) {
        // The usual way to ask for a LoKr whose larger matrix is whole, which then has no rank or alpha.
        setting_take(t, "lora_rank");
        setting_take(t, "network_alpha");
        setting_put_text(t, "lokr_full_matrix", "true");
    }
    const char *alpha = setting_text(t, "network_alpha");
    if (alpha && same_value_text(alpha, "0")) { // which stands for each layer's rank
        setting_take(t, "network_alpha");
        json_object_del(t->defaults, "lora_alpha");
    }
    setting_move(t, "network_alpha", "lora_alpha");
}

// They are merged into the model for the run, and are no part of its result.
static void take_base_weights(Translation *t) {
    if (!setting_is_on(t, "base_weights"))
        return;
    const char *multiplier = setting_take(t, "base_weights_multiplier");
    if (json_array_size(json_object_get(t->settings, "base_weights")) > 1 ||
        (multiplier && multiplier[0] && !same_value_text(multiplier, "1"))) {
        setting_take(t, "base_weights");
        translation_refuse(t, "base_weights with several files or a multiplier",
                           "make one file of them with dit-lora mix");
    } else {
        setting_move(t, "base_weights", "assistant_lora");
    }
}

static void take_text_encoders(Translation *t) {
    bool is_stated = setting_text(t, "network_train_unet_only");
    const char *rate = setting_take(t, "text_encoder_lr");
    bool has_rate = rate && rate[strspn(rate, "0., ")];
    bool is_zero = rate && rate[0] && !has_rate; // an empty list means the transformer's rate
    bool trains_encoders = !setting_take_flag(t, "network_train_unet_only") && !t->is_full && !is_zero;
    if (trains_encoders && (is_stated || has_rate))
        translation_refuse(t, "training the text encoders (text_encoder_lr, network_train_unet_only)",
                           "set network_train_unet_only = true, and use a trigger word");
    else if (trains_encoders)
        translation_warn_in_train(t, "kohya would train CLIP too, and this run trains only the transformer; "
                                     "network_train_unet_only = true says so");
    else if (has_rate)
        translation_warn_in_train(t, "text_encoder_lr has no effect, since only the transformer is trained");
}

void kohya_take_network(Translation *t) {
    take_module(t);
    take_rank(t);
    take_base_weights(t);
    if (peer_section(t->peer, "trains_text_encoders"))
        take_text_encoders(t);
}
