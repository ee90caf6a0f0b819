#include "peers/foreign_options.h"

#include "base/memory.h"
#include "peers/translation.h"

// A wildcard counts only for SimpleTuner, which has no sections. Elsewhere, a name that merely matches one is
// a section, like kohya's [huggingface_arguments].
static bool has_option(const json_t *settings, const char *name) {
    return peer_lists_name(name) || (peer_recognise(settings, NULL) == PEER_SIMPLETUNER &&
                                     peer_rule(PEER_SIMPLETUNER, name, false).kind != RULE_NONE);
}

static bool is_ignored(const char *name) {
    AUTO_FREE char *key = option_key(name);
    // Without wildcards, which may match a name of ours.
    return peer_rule(peer_that_knows(key), key, true).kind == RULE_NOT_NEEDED;
}

static bool recognises(const json_t *settings, const char *script) {
    return peer_recognise(settings, script) != PEER_NONE;
}

// YAML reads DreamBooth's [V] as a list, and a wildcard's {a|b} as a table.
static bool check_bare_brackets(const char *path, const json_t *root, const json_t *settings, Error *error) {
    static const char *const keys[] = {"trigger_word", "instance_prompt", "class_prompt", "caption_prefix",
                                       "caption_suffix"};
    for (int i = 0; i < COUNT_OF(keys); i++)
        if (json_is_array(json_object_get(settings, keys[i])) ||
            json_is_object(json_object_get(root, keys[i])))
            return fail(error, "%s: %s takes one text; put it in quotes if it starts with [ or {", path,
                        keys[i]);
    return true;
}

static bool check_document(const char *path, DocumentFormat format, const json_t *root,
                           const json_t *settings, Error *error) {
    if (!json_is_object(root) || json_object_get(root, "datasets"))
        return fail(error,
                    "%s holds a list of datasets or values, not options; give a dataset description to "
                    "dit-bucket without --config",
                    path);
    return format != DOCUMENT_YAML || check_bare_brackets(path, root, settings, error);
}

// Another trainer's names count only in a file that is recognised as that trainer's.
static char *explain(const Options *options, const char *name) {
    if (!strcmp(name, "lr") && options_find(options, "learning-rate"))
        return string_copy("did you mean --learning-rate?");
    char *key = option_key(name);
    Peer peer = peer_rule(PEER_NONE, key, false).kind == RULE_NONE ? peer_that_knows(key) : PEER_NONE;
    PeerRule rule = peer_rule(peer, key, false);
    free(key);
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
        return string_format("it is %s's, so give it with that trainer's other options in a --config file",
                             peer_title(peer));
    default:
        return NULL;
    }
}

const ForeignOptions peer_options = {has_option,       is_ignored, recognises,   check_document,
                                     translate_config, explain,    peer_spelling};
