// Lets the option parser read other trainers' config files, and explain their flags.
#include "peers/translation.h"

// A wildcard counts only for SimpleTuner, which has no sections. Elsewhere, a name that merely matches one is
// a section, like kohya's [huggingface_arguments].
static bool has_option(const json_t *settings, const char *name) {
    Peer peer = peer_recognise(settings, NULL);
    return peer_that_knows(name, true) != PEER_NONE ||
           (peer_is(peer, "simpletuner") && peer_rule(peer, name, false).kind != RULE_NONE);
}

static bool is_ignored(const char *name) {
    AUTO_FREE char *key = option_key(name);
    // Without wildcards, which may match a name of ours.
    return peer_rule(peer_that_knows(key, false), key, true).kind == RULE_NOT_NEEDED;
}

static bool recognises(const json_t *settings, const char *script) {
    return peer_recognise(settings, script) != PEER_NONE;
}

// `path` ends with a dot, or is empty. NOLINTNEXTLINE(misc-no-recursion): a document's nesting is bounded
static bool take_branch(Peer peer, ConfigFile *file, const char *path, json_t *branch, Error *error) {
    const char *start = json_string_value(peer_section(peer, "nested_under"));
    void *member = json_object_iter(branch);
    for (size_t i = 0; member || i < json_array_size(branch); i++) {
        json_t *value = member ? json_object_iter_value(member) : json_array_get(branch, i);
        AUTO_FREE char *name = member ? string_format("%s%.200s", path, json_object_iter_key(member))
                                      : string_format("%s%zu", path, i);
        bool is_comment = member && is_comment_key(json_object_iter_key(member));
        member = json_object_iter_next(branch, member);
        AUTO_FREE char *inner = string_format("%s.", name);
        bool is_start = !strcmp(name, start);
        bool is_branch = string_starts_with(start, inner) ||
                         (json_is_object(value) && peer_rule(peer, name, false).kind == RULE_NONE);
        if (!is_comment &&
            !(is_start || is_branch ? take_branch(peer, file, is_start ? "" : inner, value, error)
                                    : config_file_set(file, name, json_incref(value), false, error)))
            return false;
    }
    return true;
}

static bool is_nested(const json_t *root) {
    return peer_section(peer_recognise(root, NULL), "nested_under");
}

static bool take_nested(ConfigFile *file, json_t *root, Error *error) {
    return take_branch(peer_recognise(root, NULL), file, "", root, error);
}

static bool check_document(const ConfigFile *file, DocumentFormat format, const json_t *root, Error *error) {
    if (!json_is_object(root) || (json_object_get(root, "datasets") && !is_nested(root)))
        return fail(error,
                    "%s holds a list of datasets or values, not options; give a dataset description to "
                    "dit-bucket without --config",
                    file->path);
    // YAML reads DreamBooth's [V] as a list, and a wildcard's {a|b} as a table.
    static const char *const keys[] = {"trigger_word", "instance_prompt", "class_prompt", "caption_prefix",
                                       "caption_suffix"};
    for (int i = 0; format == DOCUMENT_YAML && i < COUNT_OF(keys); i++)
        if (json_is_array(json_object_get(file->settings, keys[i])) ||
            json_is_object(json_object_get(root, keys[i])))
            return fail(error, "%s: %s takes one text; put it in quotes if it starts with [ or {", file->path,
                        keys[i]);
    return true;
}

// Another trainer's names count only in a file that is recognised as that trainer's.
static char *explain(const Options *options, const char *name) {
    if (!strcmp(name, "lr") && options_find(options, "learning-rate"))
        return string_copy("did you mean --learning-rate?");
    AUTO_FREE char *key = option_key(name);
    Peer peer = peer_rule(PEER_NONE, key, false).kind == RULE_NONE ? peer_that_knows(key, false) : PEER_NONE;
    PeerRule rule = peer_rule(peer, key, false);
    switch (rule.kind) {
    case RULE_RENAMED:
        return string_format("it is %s's name for %s%s", peer_title(peer),
                             strcmp(rule.text, "sources") ? "--" : "dit-bucket's ", rule.text);
    case RULE_REFUSED:
        return string_copy(rule.text);
    case RULE_UNUSED:
        return string_format("it is %s's; %s", peer_title(peer), rule.text);
    case RULE_NOT_NEEDED:
        return string_format("it is %s's, and is not needed here", peer_title(peer));
    case RULE_INTERPRETED:
    case RULE_MAPPED:
        return string_format("it is %s's, so give it with that trainer's other options in a --config file",
                             peer_title(peer));
    default:
        return NULL;
    }
}

static const char *spelling(const char *option, const char *value) {
    return json_get_string(json_object_get(peer_section(PEER_NONE, "spellings"), option), value);
}

const ForeignOptions peer_options = {has_option,     is_ignored,       recognises, is_nested, take_nested,
                                     check_document, translate_config, explain,    spelling};
