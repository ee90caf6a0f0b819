#include "adapters/targets.h"

#include <fnmatch.h>

#define SEPARATORS ", "
#define ANY_START "?(*.)" // nothing, or anything up to a dot

AdapterTargets adapter_targets(const Family *family, const char *text) {
    AdapterTargets targets = {text, false};
    for (int i = 0; families[i]; i++)
        for (const TargetSet *set = families[i]->naming->target_sets; set->name; set++)
            if (!strcmp(text, set->name) && (families[i] == family || !targets.is_named_set))
                targets = (AdapterTargets){families[i] == family ? set->layers : "", true};
    return targets;
}

static bool target_matches(const char *module, const char *name, size_t length) {
    // Most names are plain and do not end the module, which shows without the slow fnmatch.
    size_t size = strlen(module);
    if (strcspn(name, "*?[(^") >= length &&
        (length > size || strncmp(module + size - length, name, length) != 0))
        return false;
    bool is_anchored = name[0] == '^';
    AUTO_FREE char *pattern = string_format(ANY_START "%.*s", (int)length - is_anchored, name + is_anchored);
    const char *whole = pattern + strlen(ANY_START);
    return fnmatch(is_anchored ? whole : pattern, module, FNM_EXTMATCH) == 0 &&
           (!strcmp(whole, module) || layer_role(module) != LAYER_PATCH_CONVOLUTION);
}

// Moves past the separators, and gives the length of the name there; 0 at the end.
static size_t next_name(const char **names) {
    *names += strspn(*names, SEPARATORS);
    return strcspn(*names, SEPARATORS);
}

bool adapter_targets_list_has(const char *list, const char *module) {
    for (size_t length; list && (length = next_name(&list)); list += length)
        if (target_matches(module, list, length))
            return true;
    return false;
}

bool adapter_targets_check(const AdapterTargets *targets, const char *const *modules, int count,
                           Error *error) {
    const char *name = targets->names;
    for (size_t length; !targets->is_named_set && (length = next_name(&name)); name += length) {
        bool found = false;
        for (int i = 0; !found && i < count; i++)
            found = target_matches(modules[i], name, length);
        if (!found)
            return fail_usage(error,
                              "--lora-target %.*s is neither a set nor a linear layer of this model; give a "
                              "set such as all+ffs, or names such as to_q,to_out.0",
                              (int)min_i64((int64_t)length, 200), name);
    }
    return count ||
           fail_usage(error, "--lora-target names no layer of this model; give a set such as all+ffs");
}

bool adapter_targets_check_any_model(const char *text, Error *error) {
    enum { LISTED_BLOCKS = 100 };
    Pool modules = layer_list_modules(LISTED_BLOCKS);
    AdapterTargets targets = adapter_targets(NULL, text);
    bool ok = adapter_targets_check(&targets, (const char *const *)modules.items, (int)modules.count, error);
    pool_free(&modules);
    return ok;
}

char *adapter_targets_describe_sets(void) {
    json_auto_t *owners = json_object();
    size_t family_count = 0;
    for (; families[family_count]; family_count++) {
        for (const TargetSet *set = families[family_count]->naming->target_sets; set->name; set++) {
            if (!json_object_get(owners, set->name))
                json_object_set_new(owners, set->name, json_array());
            json_array_append_new(json_object_get(owners, set->name),
                                  json_string(families[family_count]->title));
        }
    }
    char *text = NULL;
    const char *name;
    json_t *titles;
    json_object_foreach(owners, name, titles) {
        string_join(&text, ", ", name);
        size_t count = json_array_size(titles);
        for (size_t i = 0; count < family_count && i < count; i++)
            string_append(&text, "%s%s%s", i ? ", " : " (", json_string_value(json_array_get(titles, i)),
                          i + 1 == count ? ")" : "");
    }
    return text;
}
