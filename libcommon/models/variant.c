#include "models/variant.h"

#include "base/log.h"
#include "base/memory.h"

typedef struct {
    const char *name;
    const Architecture *architecture;
    int64_t t5_tokens, steps;
    double guidance; // without a guidance input, the classifier-free scale
    bool has_guidance, has_qk_norm, has_dual_attention, is_step_distilled;
} Variant;

static const Variant variants[] = {
    {"flux1-dev", &flux1_architecture, 512, 28, 3.5, .has_guidance = true, .has_qk_norm = true},
    {"flux1-schnell", &flux1_architecture, 256, 4, 1, .has_qk_norm = true, .is_step_distilled = true},
    {"flux1-dedistilled", &flux1_architecture, 512, 28, 3.5, .has_qk_norm = true},
    {"sd3-medium", &sd3_architecture, 256, 28, 7, .has_qk_norm = false},
    {"sd35-medium", &sd3_architecture, 256, 28, 4.5, .has_qk_norm = true, .has_dual_attention = true},
    {"sd35-large", &sd3_architecture, 256, 28, 4.5, .has_qk_norm = true}};

static bool fits(const Variant *v, const TransformerConfig *c) {
    bool has_dual_attention = memchr(c->has_dual_attention, true, sizeof c->has_dual_attention);
    return v->architecture == c->architecture && v->has_guidance == c->has_guidance &&
           v->has_qk_norm == c->has_qk_norm &&
           (!v->has_qk_norm || v->has_dual_attention == has_dual_attention);
}

bool variant_apply(TransformerConfig *c, const char *name, const char *path, Error *error) {
    const Variant *chosen = NULL;
    char *fitting = string_copy("");
    int count = 0;
    for (const Variant *v = variants; v < variants + COUNT_OF(variants); v++) {
        if (!fits(v, c))
            continue;
        string_append(&fitting, "%s%s", count++ ? " or " : "", v->name);
        if (name ? !strcmp(name, v->name) : !chosen)
            chosen = v;
    }
    if (chosen) {
        c->variant = chosen->name;
        c->variant_is_assumed = !name && count > 1;
        c->text_tokens = c->clip_tokens + chosen->t5_tokens;
        c->sampling_steps = chosen->steps;
        c->sampling_guidance = chosen->guidance;
        c->is_step_distilled = chosen->is_step_distilled;
    } else {
        error_set(error, STATUS_USAGE,
                  "--model-variant %s contradicts %s, whose layers are those of %s; give that", name, path,
                  fitting);
    }
    free(fitting);
    return chosen != NULL;
}

void variant_note_assumed(const TransformerConfig *config) {
    static bool is_said;
    if (config->variant_is_assumed && !is_said)
        log_note("this FLUX.1 has no guidance input, so it is assumed to be schnell; to say which it is, "
                 "give dit-text-encode "
                 "--model-variant flux1-dedistilled or flux1-schnell");
    is_said |= config->variant_is_assumed;
}
