#include "models/variant.h"

#include "base/log.h"
#include "base/memory.h"
#include "models/family.h"

bool variant_has_layers_of(const Variant *variant, const char *first) {
    return !strcmp(first, variant->same_layers_as ? variant->same_layers_as : variant->name);
}

bool variant_apply(TransformerConfig *c, const char *name, const char *path, Error *error) {
    const char *first = c->family->variant_of_layers(c);
    const Variant *chosen = NULL;
    AUTO_FREE char *fitting = NULL;
    int count = 0;
    for (const Variant *v = c->family->variants; v->name; v++) {
        if (!variant_has_layers_of(v, first))
            continue;
        string_join(&fitting, " or ", v->name);
        count++;
        if (!strcmp(v->name, name ? name : first))
            chosen = v;
    }
    if (!chosen)
        return fail_usage(error, "--model-variant %s contradicts %s, whose layers are those of %s; give that",
                          name, path, fitting);
    c->variant = chosen;
    c->variant_is_assumed = !name && count > 1;
    c->text_tokens = c->fixed_text_tokens + chosen->text_tokens;
    return true;
}

void variant_note_assumed(const TransformerConfig *config) {
    static bool is_said;
    if (is_said || !config->variant_is_assumed || !config->variant->assumed_note)
        return;
    log_note("%s", config->variant->assumed_note);
    is_said = true;
}
