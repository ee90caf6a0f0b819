#include "adapters/targets.h"

#include "base/memory.h"
#include "models/layer_names.h"

#include <fnmatch.h>
#include <jansson.h>
#include <string.h>

#define IMAGE_ATTENTION "to_q,to_k,to_v,to_out.0"
#define TEXT_ATTENTION "add_q_proj,add_k_proj,add_v_proj,to_add_out"
#define TEXT_MLP "ff_context.net.0.proj,ff_context.net.2"
#define ALL_AND_MLPS \
    IMAGE_ATTENTION "," TEXT_ATTENTION "," TEXT_MLP ",ff.net.0.proj,ff.net.2,proj_mlp,proj_out"
#define SEPARATORS ", "

static const struct {
    const char *name, *layers;
} sets[] = {
    {"all+ffs", ALL_AND_MLPS},
    {"all", IMAGE_ATTENTION "," TEXT_ATTENTION},
    {"mmdit", IMAGE_ATTENTION},
    {"context", TEXT_ATTENTION},
    {"context+ffs", TEXT_ATTENTION "," TEXT_MLP},
    {"all+ffs+embedder", ALL_AND_MLPS ",x_embedder"},
    {"ai-toolkit", ALL_AND_MLPS ",norm.linear,norm1.linear,norm1_context.linear"},
    {"tiny", "single_transformer_blocks.7.proj_out,single_transformer_blocks.20.proj_out"},
    {"nano", "single_transformer_blocks.7.proj_out"},
};

AdapterTargets adapter_targets(const char *text, int64_t rank) {
    for (int i = 0; i < COUNT_OF(sets); i++)
        if (strcmp(text, sets[i].name) == 0)
            return (AdapterTargets){sets[i].layers, true, rank};
    return (AdapterTargets){text, false, rank};
}

// Layers that differ only in their block's number share a pattern.
char *adapter_targets_text(const char *const *modules, int count) {
    json_t *blocks = json_object(), *numbers;
    for (int i = 0; i < count; i++) {
        const char *start = strstr(modules[i], "blocks.");
        const char *number = start ? start + strlen("blocks.") : modules[i] + strlen(modules[i]);
        int digits = (int)strcspn(number, ".");
        char *key = string_format("%.*s%s%s", (int)(number - modules[i]), modules[i], start ? "*" : "",
                                  number + digits);
        const char *known = json_string_value(json_object_get(blocks, key));
        json_object_set_new(blocks, key,
                            json_sprintf("%s%s%.*s", known ? known : "", known ? "|" : "", digits, number));
        free(key);
    }
    char *text = NULL;
    const char *key;
    json_object_foreach(blocks, key, numbers) {
        const char *star = strchr(key, '*'), *comma = text ? "," : "";
        if (star)
            string_append(&text, "%s%.*s@(%s)%s", comma, (int)(star - key), key, json_string_value(numbers),
                          star + 1);
        else
            string_append(&text, "%s^%s", comma, key);
    }
    json_decref(blocks);
    return text;
}

bool module_matches(const char *module, const char *name, size_t length) {
    if (length > strlen(module))
        return false;
    size_t start = strlen(module) - length;
    return strncmp(module + start, name, length) == 0 && (start == 0 || module[start - 1] == '.');
}

static bool target_matches(const char *module, const char *name, size_t length) {
    int is_anchored = name[0] == '^';
    // Other programs take SD3's patch layer for a convolution, so no pattern includes it by chance.
    if (!strcmp(module, SD3_PATCH_LAYER))
        return length == strlen(module) + (size_t)is_anchored &&
               !strncmp(name + is_anchored, module, strlen(module));
    if (strcspn(name, "*?[(^") >= length)
        return module_matches(module, name, length);
    char *pattern =
        string_format("%s%.*s", is_anchored ? "" : "?(*.)", (int)length - is_anchored, name + is_anchored);
    bool matches = fnmatch(pattern, module, FNM_EXTMATCH) == 0;
    free(pattern);
    return matches;
}

// Moves past the separators, and gives the length of the name there; 0 at the end.
static size_t next_name(const char **names) {
    *names += strspn(*names, SEPARATORS);
    return strcspn(*names, SEPARATORS);
}

int64_t adapter_targets_rank(const void *context, const char *module) {
    const AdapterTargets *targets = context;
    // The sets mean the single blocks' proj_out, not the final layer.
    if (targets->is_named_set && strcmp(module, "proj_out") == 0)
        return 0;
    const char *name = targets->names;
    for (size_t length; (length = next_name(&name)); name += length)
        if (target_matches(module, name, length))
            return targets->rank;
    return 0;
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
    enum { MAX_BLOCKS = 100 };
    int count;
    char **modules = layer_diffusers_names(MAX_BLOCKS, &count);
    AdapterTargets targets = adapter_targets(text, 1);
    bool ok = adapter_targets_check(&targets, (const char *const *)modules, count, error);
    for (int i = 0; i < count; i++)
        free(modules[i]);
    free(modules);
    return ok;
}
