#include "text/normalizer.h"

#include "text/charsmap.h"
#include "text/pattern.h"
#include "text/tokens.h"
#include "text/unicode.h"

enum { MAX_STEPS = 100 };

// Only the fields of the step's own kind are set.
struct NormalizerStep {
    Charsmap charsmap;
    bool compose;
    bool strip_start, strip_end;
    Pattern *pattern;
    char *replacement;
};

static bool load_charsmap(const JsonFile *file, NormalizerStep *step, Error *error) {
    const char *base64;
    return json_file_string(file, "precompiled_charsmap", JSON_REQUIRED, &base64, error) &&
           (charsmap_from_base64(base64, &step->charsmap) ||
            fail_malformed(error, file, "\"precompiled_charsmap\""));
}

static bool load_replacement(const JsonFile *file, NormalizerStep *step, Error *error) {
    const json_t *pattern = json_object_get(file->root, "pattern");
    const char *literal = json_get_string(pattern, "String");
    const char *source = literal ? literal : json_get_string(pattern, "Regex");
    const char *content = json_get_string(file->root, "content");
    if (!source || !content)
        return fail_malformed(error, file, "the normalizer \"Replace\"");
    step->replacement = string_copy(content);
    return pattern_compile(source, literal, &step->pattern, error) || fail_within(error, "%s", file->path);
}

static bool load_step(const JsonFile *file, NormalizerStep *step, Error *error) {
    const char *type = section_type(file->root);
    if (strcmp(type, "Precompiled") == 0)
        return load_charsmap(file, step, error);
    if (strcmp(type, "Replace") == 0)
        return load_replacement(file, step, error);
    if (strcmp(type, "Strip") == 0)
        return json_file_bool(file, "strip_left", JSON_REQUIRED, &step->strip_start, error) &&
               json_file_bool(file, "strip_right", JSON_REQUIRED, &step->strip_end, error);
    step->compose = strcmp(type, "NFKC") == 0;
    return step->compose || fail_unsupported(error, file, "the normalizer", type);
}

bool normalizer_load(const JsonFile *file, Normalizer *normalizer, Error *error) {
    json_auto_t *steps = section_steps(file, "normalizer", "normalizers");
    int64_t count = (int64_t)json_array_size(steps);
    if (count > MAX_STEPS)
        return fail(error, "%s has over the limit of %d normalizers; check that it is the right file",
                    file->path, MAX_STEPS);
    *normalizer = (Normalizer){NEW(NormalizerStep, count), count};
    for (int64_t i = 0; i < count; i++)
        if (!load_step(&(JsonFile){json_array_get(steps, (size_t)i), file->path}, &normalizer->steps[i],
                       error))
            return false;
    return true;
}

void normalizer_free(Normalizer *normalizer) {
    for (int64_t i = 0; i < normalizer->count; i++) {
        free(normalizer->steps[i].charsmap.blob);
        pattern_free(normalizer->steps[i].pattern);
        free(normalizer->steps[i].replacement);
    }
    free(normalizer->steps);
}

bool normalizer_apply(const Normalizer *normalizer, char **text, Error *error) {
    for (int64_t i = 0; i < normalizer->count; i++) {
        const NormalizerStep *step = &normalizer->steps[i];
        if (step->charsmap.blob)
            charsmap_apply(&step->charsmap, text);
        Span kept = step->strip_start ? unicode_strip_start(span_of(*text)) : span_of(*text);
        kept = step->strip_end ? unicode_strip_end(kept) : kept;
        memmove(*text, kept.data, (size_t)kept.bytes);
        (*text)[kept.bytes] = '\0';
        if (step->compose && !unicode_compose(text, true, error))
            return false;
        if (step->pattern && !pattern_replace(step->pattern, step->replacement, true, text, error))
            return false;
    }
    return true;
}
