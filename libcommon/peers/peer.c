#include "peers/peer.h"

#include "base/document.h"
#include "base/embedded.h"
#include "base/memory.h"

#include <assert.h>
#include <fnmatch.h>
#include <string.h>

static const char *text_at(const json_t *table, const char *key) {
    return json_get_string(table, key);
}

static void index_names(json_t *table, const char *names, PeerRuleKind kind, json_t *details) {
    char *copy = string_copy(names ? names : ""), *rest = copy;
    for (char *name; (name = strsep(&rest, " \n"));)
        if (name[0])
            json_object_set_new(json_object_get(table, strpbrk(name, "*?") ? "wildcards" : "rules"), name,
                                json_pack("[iO?]", kind, details));
    free(copy);
}

// Adds "rules" and "wildcards", which map each name to [its kind of rule, our name or the rule's group].
static void index_rules(json_t *table) {
    json_object_set_new(table, "rules", json_object());
    json_object_set_new(table, "wildcards", json_object());
    const char *name;
    json_t *value;
    size_t i;
    json_object_foreach(json_object_get(table, "renamed"), name, value)
        index_names(table, name, RULE_RENAMED, value);
    json_array_foreach(json_object_get(table, "refused"), i, value)
        index_names(table, text_at(value, "names"), RULE_REFUSED, value);
    json_array_foreach(json_object_get(table, "unused"), i, value)
        index_names(table, text_at(value, "names"), RULE_UNUSED, value);
    index_names(table, text_at(table, "interpreted"), RULE_INTERPRETED, NULL);
    index_names(table, text_at(table, "not_needed"), RULE_NOT_NEEDED, NULL);
}

json_t *peer_section(Peer peer, const char *name) {
    static const char *const files[PEER_COUNT] = {"common", "simpletuner", "kohya", "x-flux", "diffusers"};
    static json_t *tables[PEER_COUNT];
    if (!tables[peer]) {
        AUTO_FREE char *path = string_format("configs/peers/%s.toml", files[peer]);
        (void)document_parse(path, DOCUMENT_TOML, embedded_text(path), &tables[peer], &(Error){0});
        assert(tables[peer]);
        index_rules(tables[peer]);
    }
    return json_object_get(tables[peer], name);
}

Peer peer_recognise(const json_t *settings, const char *script) {
    for (Peer peer = PEER_NONE + 1; peer < PEER_COUNT; peer++) {
        size_t i;
        const json_t *marker;
        json_array_foreach(peer_section(peer, "markers"), i, marker) {
            if (json_object_get(settings, json_string_value(marker)))
                return peer;
        }
    }
    for (Peer peer = PEER_NONE + 1; peer < PEER_COUNT; peer++)
        if (peer_script_kind(peer, script)[0])
            return peer;
    return PEER_NONE;
}

const char *peer_script_kind(Peer peer, const char *script) {
    const char *kind = script ? text_at(peer_section(peer, "scripts"), script) : NULL;
    return kind ? kind : "";
}

const char *peer_unread_kind(const json_t *settings) {
    const char *key;
    const json_t *message;
    json_object_foreach(peer_section(PEER_NONE, "unread"), key, message) {
        if (json_object_get(settings, key))
            return json_string_value(message);
    }
    return NULL;
}

const char *peer_title(Peer peer) {
    return json_string_value(peer_section(peer, "title"));
}

PeerRule peer_rule(Peer peer, const char *name, bool is_ours) {
    const json_t *rule = json_object_get(peer_section(peer, "rules"), name), *wildcard_rule;
    rule = rule ? rule : json_object_get(peer_section(PEER_NONE, "rules"), name);
    const char *pattern;
    json_t *wildcards = rule || is_ours ? NULL : peer_section(peer, "wildcards");
    json_object_foreach(wildcards, pattern, wildcard_rule) {
        rule = fnmatch(pattern, name, 0) ? rule : wildcard_rule;
    }
    PeerRuleKind kind = (PeerRuleKind)json_integer_value(json_array_get(rule, 0));
    const json_t *details = json_array_get(rule, 1);
    const char *tool = text_at(details, "tool");
    return (PeerRule){kind,
                      kind == RULE_RENAMED ? json_string_value(details)
                                           : text_at(details, kind == RULE_REFUSED ? "remedy" : "why"),
                      text_at(details, "unless"), tool ? tool : "dit-train"};
}

Peer peer_that_knows(const char *name) {
    for (Peer peer = PEER_NONE + 1; peer < PEER_COUNT; peer++)
        if (peer_rule(peer, name, false).kind != RULE_NONE)
            return peer;
    return PEER_NONE;
}

bool peer_lists_name(const char *name) {
    for (Peer peer = PEER_NONE + 1; peer < PEER_COUNT; peer++)
        if (peer_rule(peer, name, true).kind != RULE_NONE)
            return true;
    return false;
}

// NOLINTNEXTLINE(misc-no-recursion): once
char *peer_names(Peer peer) {
    char *names = peer == PEER_NONE ? NULL : peer_names(PEER_NONE);
    const char *name;
    const json_t *rule;
    json_object_foreach(peer_section(peer, "rules"), name, rule)
        string_append(&names, "%s%s", names ? "|" : "", name);
    return names;
}

json_t *peer_defaults(Peer peer, const char *section) {
    return json_object_get(peer_section(peer, "defaults"), section);
}

const char *peer_spelling(const char *option, const char *value) {
    return text_at(json_object_get(peer_section(PEER_NONE, "spellings"), option), value);
}
