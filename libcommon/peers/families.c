// Which family of models a config file is for, and what the peers' tables say of it.
#include "peers/translation.h"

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

const char *find_family(Translation *t) {
    const char *family = family_called(t->peer, "network_module", setting_text(t, "network_module"));
    family = family ? family : family_called(t->peer, "model_family", setting_text(t, "model_family"));
    family = family ? family : family_of_model(t);
    family = family ? family : family_by_marker(t);
    return family ? family : json_string_value(peer_section(PEER_NONE, "default_family"));
}

const json_t *family_fact(const Translation *t, const char *key) {
    return json_object_get(json_object_get(peer_section(t->peer, "families"), t->family), key);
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
