// Which family of models a config file is for, and what the peers' tables say of it.
#include "peers/translation.h"

#include <fnmatch.h>

// The family that the peer calls `value` under `key`, or NULL.
static const char *family_called(Peer peer, const char *key, const char *value) {
    const char *family;
    const json_t *facts;
    json_object_foreach(peer_section(peer, "families"), family, facts) {
        if (value && name_position(value, json_get_string(facts, key)) >= 0)
            return family;
    }
    return NULL;
}

// As it was written; "" if there is none.
static const char *named_model(Translation *t) {
    const char *model = setting_chosen(t, "model");
    return model[0] ? model : setting_chosen(t, "pretrained_model_name_or_path");
}

static const char *named_model_path(Translation *t) {
    return options_typed(t->options, "model")
               ? named_model(t)
               : options_config_path(t->options, named_model(t), PATH_MAY_BE_NAME);
}

ModelSource *open_named_model(Translation *t) {
    ModelSource *source;
    Error reported_later;
    bool ok = named_model(t)[0] &&
              model_source_open(&(ModelOptions){.model = named_model_path(t)}, &source, &reported_later);
    return ok ? source : NULL;
}

static const char *family_of_model(Translation *t) {
    ModelSource *source = open_named_model(t);
    const char *family = source ? model_source_family(source)->name : NULL;
    model_source_close(source);
    if (family || path_exists(named_model_path(t)))
        return family;
    // A hub id that is not yet downloaded.
    const json_t *facts;
    json_object_foreach(peer_section(PEER_NONE, "families"), family, facts) {
        const char *prefix = json_get_string(facts, "hub_prefix");
        if (prefix && string_starts_with(named_model(t), prefix))
            return family;
    }
    return NULL;
}

static const char *family_by_marker(Translation *t) {
    const char *key;
    const json_t *family;
    json_object_foreach(peer_section(PEER_NONE, "family_markers"), key, family) {
        if (setting_is_on(t, key) || !strcmp(setting_chosen(t, key), "0")) // block 0
            return json_string_value(family);
    }
    const char *hyphen = strrchr(t->script_kind, '-');
    return hyphen ? translation_format(t, "%.*s", (int)(hyphen - t->script_kind), t->script_kind) : NULL;
}

static const char *variant_of_model(Translation *t) {
    const char *chosen = setting_chosen(t, "model_variant");
    ModelSource *source = chosen[0] ? NULL : open_named_model(t);
    TransformerConfig config;
    const char *variant = source ? model_source_variant(source) : NULL;
    if (source && !variant && model_source_transformer(source, &config, &(Error){0}))
        variant = model_source_family(source)->variant_of_layers(&config);
    variant = translation_format(t, "%s", variant ? variant : chosen);
    model_source_close(source);
    return variant;
}

static const char *matched_text(Translation *t, const char *key) {
    if (!strcmp(key, "script"))
        return t->file->script;
    return !strcmp(key, "model")           ? named_model(t)
           : !strcmp(key, "model_variant") ? variant_of_model(t)
                                           : setting_text(t, key);
}

static bool when_holds(Translation *t, const json_t *entry) {
    const char *key;
    const json_t *patterns;
    json_object_foreach(json_object_get(entry, "when"), key, patterns) {
        const char *text = matched_text(t, key);
        AUTO_FREE char *copy = string_copy(value_text(t, patterns));
        for (char *rest = copy; text && text[0] && rest;)
            if (!fnmatch(strsep(&rest, "|"), text, FNM_CASEFOLD))
                return true;
    }
    return false;
}

static const char *family_by_when(Translation *t) {
    const char *family;
    const json_t *facts;
    json_object_foreach(peer_section(t->peer, "families"), family, facts) {
        if (when_holds(t, facts))
            return family;
    }
    return NULL;
}

const char *find_variant(Translation *t) {
    const char *variant;
    const json_t *facts;
    json_object_foreach(peer_section(t->peer, "variants"), variant, facts) {
        if (name_position(t->family, json_get_string(facts, "family")) >= 0 && when_holds(t, facts))
            return variant;
    }
    return NULL;
}

const char *find_family(Translation *t) {
    const char *family = family_by_when(t);
    family = family ? family : family_called(t->peer, "network_module", setting_text(t, "network_module"));
    family = family ? family : family_called(t->peer, "model_family", setting_text(t, "model_family"));
    family = family ? family : family_of_model(t);
    family = family ? family : family_by_marker(t);
    t->is_family_known = family;
    return family ? family : json_string_value(peer_section(PEER_NONE, "default_family"));
}

const json_t *family_fact(const Translation *t, const char *key) {
    const json_t *fact =
        t->variant ? json_object_get(json_object_get(peer_section(t->peer, "variants"), t->variant), key)
                   : NULL;
    return fact ? fact : json_object_get(json_object_get(peer_section(t->peer, "families"), t->family), key);
}

const char *family_text(const Translation *t, const char *key, const char *absent) {
    const char *text = json_string_value(family_fact(t, key));
    return text ? text : absent;
}

bool is_family_name(const Translation *t, const char *key, const char *value) {
    return family_called(t->peer, key, value) ||
           !json_object_get(peer_section(t->peer, "families"), t->family);
}

const char *list_family_names(Translation *t, const char *key, const char *last) {
    json_t *listed = peer_section(t->peer, "families"), *facts;
    size_t left = json_object_size(listed);
    const char *family;
    char *list = NULL;
    json_object_foreach(listed, family, facts) {
        left--;
        string_append(&list, "%s%s", json_get_string(facts, key), left > 1 ? ", " : left ? last : "");
    }
    return options_keep(t->options, list);
}

void refuse_family(Translation *t, const char *key, const char *value) {
    translation_refuse_value(t, key, value,
                             translation_format(t, "only %s are trained from such a file",
                                                list_family_names(t, "model_family", " and ")));
}
