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

static void index_values(json_t *table, const json_t *owner) {
    const char *name;
    const json_t *map;
    json_object_foreach(json_object_get(owner, "values"), name, map)
        json_object_set_new(json_object_get(table, "mapped"), name, json_true());
}

// Adds "rules" and "wildcards", which map each name to [its kind of rule, our name or the rule's group], and
// the set "mapped".
static void index_rules(json_t *table) {
    json_object_set_new(table, "rules", json_object());
    json_object_set_new(table, "wildcards", json_object());
    json_object_set_new(table, "mapped", json_object());
    const char *name;
    json_t *value;
    size_t i;
    index_values(table, table);
    json_object_foreach(json_object_get(table, "families"), name, value) index_values(table, value);
    json_object_foreach(json_object_get(table, "variants"), name, value) index_values(table, value);
    json_object_foreach(json_object_get(table, "renamed"), name, value)
        index_names(table, name, RULE_RENAMED, value);
    json_array_foreach(json_object_get(table, "refused"), i, value)
        index_names(table, json_get_string(value, "names"), RULE_REFUSED, value);
    json_array_foreach(json_object_get(table, "unused"), i, value)
        index_names(table, json_get_string(value, "names"), RULE_UNUSED, value);
    index_names(table, json_get_string(table, "interpreted"), RULE_INTERPRETED, NULL);
    index_names(table, json_get_string(table, "not_needed"), RULE_NOT_NEEDED, NULL);
}

static json_t *read_table(const char *name) {
    AUTO_FREE char *path = string_format("configs/peers/%s.toml", name);
    json_t *table;
    (void)document_parse(path, DOCUMENT_TOML, embedded_text(path), &table, NULL, &(Error){0});
    assert(table);
    json_object_set_new(table, "name", json_string(name));
    index_rules(table);
    return table;
}

static void drop_path(json_t *table, char *path) {
    char *key = strsep(&path, ".");
    for (; path; key = strsep(&path, "."))
        table = json_object_get(table, key);
    json_object_del(table, key);
}

// Takes `own`.
static json_t *inherit(const json_t *base, json_t *own) {
    json_t *table = json_deep_copy(base), *rule;
    const char *drops = json_get_string(own, "drops"), *name;
    AUTO_FREE char *paths = string_format("markers scripts %s", drops ? drops : "");
    for (char *rest = paths; rest;)
        drop_path(table, strsep(&rest, " \n"));
    json_object_foreach(json_object_get(own, "mapped"), name, rule)
        json_object_del(json_object_get(table, "rules"), name);
    json_object_update_recursive(table, own);
    json_decref(own);
    return table;
}

// common.toml's table, and then the trainers'. A table follows the one that it is based on.
static const json_t *all_tables(void) {
    static json_t *tables;
    if (tables)
        return tables;
    tables = json_pack("[o]", read_table("common"));
    size_t i, j;
    const json_t *name, *earlier;
    json_array_foreach(json_object_get(json_array_get(tables, 0), "trainers"), i, name) {
        json_t *table = read_table(json_string_value(name));
        json_array_foreach(tables, j, earlier) {
            if (json_equal(json_object_get(earlier, "name"), json_object_get(table, "based_on")))
                table = inherit(earlier, table);
        }
        json_array_append_new(tables, table);
    }
    return tables;
}

json_t *peer_section(Peer peer, const char *name) {
    return json_object_get(json_array_get(all_tables(), (size_t)peer), name);
}

Peer peer_end(void) {
    return (Peer)json_array_size(all_tables());
}

Peer peer_named(const char *name) {
    for (Peer peer = PEER_NONE + 1; name && peer < peer_end(); peer++)
        if (!strcmp(json_string_value(peer_section(peer, "name")), name))
            return peer;
    return PEER_NONE;
}

bool peer_is(Peer peer, const char *name) {
    while (peer != PEER_NONE && peer != peer_named(name))
        peer = peer_named(json_string_value(peer_section(peer, "based_on")));
    return peer != PEER_NONE;
}

static bool has_marker(Peer peer, const json_t *settings) {
    size_t i;
    const json_t *marker;
    json_array_foreach(peer_section(peer, "markers"), i, marker) {
        AUTO_FREE char *name = string_copy(json_string_value(marker));
        char *wanted = name;
        const json_t *value = json_object_get(settings, strsep(&wanted, "="));
        if (wanted ? json_is_string(value) && !fnmatch(wanted, json_string_value(value), 0) : value != NULL)
            return true;
    }
    return false;
}

static bool has_flags(Peer peer) {
    return !peer_section(peer, "becomes") && !peer_section(peer, "nested_under");
}

Peer peer_recognise(const json_t *settings, const char *script) {
    // These go first, since their files hold other trainers' markers too.
    for (Peer peer = PEER_NONE + 1; peer < peer_end(); peer++)
        if ((!has_flags(peer) || peer_section(peer, "based_on")) &&
            (has_marker(peer, settings) || peer_script_kind(peer, script)[0]))
            return peer;
    for (Peer peer = PEER_NONE + 1; peer < peer_end(); peer++)
        if (has_marker(peer, settings))
            return peer;
    for (Peer peer = PEER_NONE + 1; peer < peer_end(); peer++)
        if (peer_script_kind(peer, script)[0])
            return peer;
    return PEER_NONE;
}

bool peer_maps_values(Peer peer, const char *name) {
    return json_object_get(peer_section(peer, "mapped"), name);
}

bool peer_list_has(const char *list, const char *name) {
    AUTO_FREE char *copy = string_copy(list ? list : "");
    for (char *rest = copy; rest;)
        if (!fnmatch(strsep(&rest, " \n"), name, 0))
            return name[0];
    return false;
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
    if (!rule && peer_maps_values(peer, name))
        return (PeerRule){.kind = RULE_MAPPED};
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
    for (Peer peer = PEER_NONE + 1; peer < peer_end(); peer++)
        if (has_flags(peer) && peer_rule(peer, name, is_ours).kind != RULE_NONE)
            return peer;
    return PEER_NONE;
}

// NOLINTNEXTLINE(misc-no-recursion): once
char *peer_names(Peer peer) {
    char *names = peer == PEER_NONE ? NULL : peer_names(PEER_NONE);
    const char *name;
    const json_t *rule;
    json_object_foreach(peer_section(peer, "rules"), name, rule) string_join(&names, "|", name);
    json_object_foreach(peer_section(peer, "mapped"), name, rule) string_join(&names, "|", name);
    return names;
}

json_t *peer_defaults(Peer peer, const char *section) {
    return json_object_get(peer_section(peer, "defaults"), section);
}
