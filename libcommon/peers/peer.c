#include "peers/peer.h"

#include "base/document.h"
#include "base/embedded.h"
#include "base/memory.h"

#include <assert.h>
#include <fnmatch.h>

static void index_names(json_t *table, const char *names, PeerRuleKind kind, json_t *details) {
    AUTO_FREE char *copy = string_copy(names ? names : "");
    for (char *rest = copy, *name; (name = strsep(&rest, " \n"));)
        if (name[0])
            json_object_set_new(json_object_get(table, strpbrk(name, "*?") ? "wildcards" : "rules"), name,
                                json_pack("[iO?]", kind, details));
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
        index_names(table, json_get_string(value, "names"), RULE_REFUSED, value);
    json_array_foreach(json_object_get(table, "unused"), i, value)
        index_names(table, json_get_string(value, "names"), RULE_UNUSED, value);
    index_names(table, json_get_string(table, "interpreted"), RULE_INTERPRETED, NULL);
    index_names(table, json_get_string(table, "not_needed"), RULE_NOT_NEEDED, NULL);
}

json_t *peer_section(Peer peer, const char *name) {
    static const char *const files[PEER_COUNT] = {"common", "simpletuner", "kohya", "x-flux", "diffusers"};
    static json_t *tables[PEER_COUNT];
    if (!tables[peer]) {
        AUTO_FREE char *path = string_format("configs/peers/%s.toml", files[peer]);
        (void)document_parse(path, DOCUMENT_TOML, embedded_text(path), &tables[peer], NULL, &(Error){0});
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
    const char *kind = script ? json_get_string(peer_section(peer, "scripts"), script) : NULL;
    return kind ? kind : "";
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
    const char *tool = json_get_string(details, "tool");
    return (PeerRule){kind,
                      kind == RULE_RENAMED
                          ? json_string_value(details)
                          : json_get_string(details, kind == RULE_REFUSED ? "remedy" : "why"),
                      json_get_string(details, "unless"),
                      !tool                         ? "model-type"
                      : !strcmp(tool, "dit-bucket") ? "sources"
                                                    : "validation-seed"};
}

Peer peer_that_knows(const char *name, bool is_ours) {
    for (Peer peer = PEER_NONE + 1; peer < PEER_COUNT; peer++)
        if (peer_rule(peer, name, is_ours).kind != RULE_NONE)
            return peer;
    return PEER_NONE;
}

// NOLINTNEXTLINE(misc-no-recursion): once
char *peer_names(Peer peer) {
    char *names = peer == PEER_NONE ? NULL : peer_names(PEER_NONE);
    const char *name;
    const json_t *rule;
    json_object_foreach(peer_section(peer, "rules"), name, rule) string_join(&names, "|", name);
    return names;
}

json_t *peer_defaults(Peer peer, const char *section) {
    return json_object_get(peer_section(peer, "defaults"), section);
}
