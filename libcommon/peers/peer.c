#include "peers/peer.h"

#include "base/document.h"
#include "base/embedded.h"
#include "base/json_keys.h"
#include "base/memory.h"

#include <assert.h>
#include <fnmatch.h>
#include <string.h>

static const char SPACES[] = " \n";

static json_t *table_of(Peer peer) {
    static const char *const names[PEER_COUNT] = {"common", "simpletuner", "kohya", "x-flux", "diffusers"};
    static json_t *tables[PEER_COUNT];
    if (!tables[peer]) {
        char *path = string_format("configs/peers/%s.toml", names[peer]);
        Error error;
        (void)document_parse(path, DOCUMENT_TOML, embedded_text(path), &tables[peer], &error);
        assert(tables[peer]);
        free(path);
    }
    return tables[peer];
}

static const char *text_at(const json_t *table, const char *key) {
    return json_string_value(json_object_get(table, key));
}

// Moves to the start of the next word, and gives its length; 0 at the end.
static int next_word(const char **words) {
    *words = *words ? *words + strspn(*words, SPACES) : "";
    return (int)strcspn(*words, SPACES);
}

static bool lists(const char *words, const char *name, bool with_wildcards) {
    for (int length; (length = next_word(&words)); words += length) {
        if (strncmp(words, name, strcspn(words, " \n*?")) != 0)
            continue;
        char *word = string_format("%.*s", length, words);
        bool matches = with_wildcards ? !fnmatch(word, name, 0) : !strcmp(word, name);
        free(word);
        if (matches)
            return true;
    }
    return false;
}

Peer peer_recognise(const json_t *settings, const char *script) {
    for (Peer peer = PEER_NONE + 1; peer < PEER_COUNT; peer++) {
        const char *marker = text_at(table_of(peer), "markers");
        for (int length; (length = next_word(&marker)); marker += length)
            if (json_get_by_part(settings, marker, (size_t)length))
                return peer;
    }
    for (Peer peer = PEER_NONE + 1; peer < PEER_COUNT; peer++)
        if (peer_script_kind(peer, script)[0])
            return peer;
    return PEER_NONE;
}

const char *peer_script_kind(Peer peer, const char *script) {
    const char *kind = script ? text_at(json_object_get(table_of(peer), "scripts"), script) : NULL;
    return kind ? kind : "";
}

const char *peer_unread_kind(const json_t *settings) {
    const char *key;
    const json_t *message;
    json_object_foreach(json_object_get(table_of(PEER_NONE), "unread"), key, message) {
        if (json_object_get(settings, key))
            return json_string_value(message);
    }
    return NULL;
}

const char *peer_title(Peer peer) {
    return text_at(table_of(peer), "title");
}

static const json_t *group_of(const json_t *table, const char *kind, const char *name) {
    size_t i;
    const json_t *group;
    json_array_foreach(json_object_get(table, kind), i, group) {
        if (lists(text_at(group, "names"), name, false))
            return group;
    }
    return NULL;
}

static PeerRule rule_in(const json_t *table, const char *name) {
    const char *ours = text_at(json_object_get(table, "renamed"), name);
    if (ours || lists(text_at(table, "interpreted"), name, false))
        return (PeerRule){.kind = ours ? RULE_RENAMED : RULE_INTERPRETED, .text = ours};
    const json_t *group = group_of(table, "refused", name);
    if (group)
        return (PeerRule){RULE_REFUSED, text_at(group, "remedy"), text_at(group, "unless"), NULL};
    group = group_of(table, "unused", name);
    const char *tool = text_at(group, "tool");
    if (group)
        return (PeerRule){RULE_UNUSED, text_at(group, "why"), text_at(group, "unless"),
                          tool ? tool : "dit-train"};
    return (PeerRule){.kind = lists(text_at(table, "not_needed"), name, false) ? RULE_NOT_NEEDED : RULE_NONE};
}

PeerRule peer_rule(Peer peer, const char *name, bool is_ours) {
    PeerRule rule = rule_in(table_of(peer), name);
    if (rule.kind == RULE_NONE)
        rule = rule_in(table_of(PEER_NONE), name);
    if (rule.kind == RULE_NONE && !is_ours && lists(text_at(table_of(peer), "not_needed"), name, true))
        rule.kind = RULE_NOT_NEEDED;
    return rule;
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

static void append_words(char **names, const char *words) {
    for (int length; (length = next_word(&words)); words += length)
        if ((int)strcspn(words, "*?") >= length)
            string_append(names, "%s%.*s", *names ? "|" : "", length, words);
}

static void append_names(char **names, const json_t *table) {
    const char *name;
    const json_t *value;
    size_t i;
    json_object_foreach(json_object_get(table, "renamed"), name, value) append_words(names, name);
    json_array_foreach(json_object_get(table, "refused"), i, value)
        append_words(names, text_at(value, "names"));
    json_array_foreach(json_object_get(table, "unused"), i, value)
        append_words(names, text_at(value, "names"));
    append_words(names, text_at(table, "interpreted"));
    append_words(names, text_at(table, "not_needed"));
}

char *peer_names(Peer peer) {
    char *names = NULL;
    append_names(&names, table_of(PEER_NONE));
    if (peer != PEER_NONE)
        append_names(&names, table_of(peer));
    return names;
}

json_t *peer_section(Peer peer, const char *name) {
    return json_object_get(table_of(peer), name);
}

json_t *peer_defaults(Peer peer, const char *section) {
    return json_object_get(json_object_get(table_of(peer), "defaults"), section);
}

const char *peer_spelling(const char *option, const char *value) {
    return text_at(json_object_get(json_object_get(table_of(PEER_NONE), "spellings"), option), value);
}
