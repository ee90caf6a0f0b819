#include "adapters/files/peft_number.h"

#include "text/pattern.h"

enum { MAX_OVERRIDES = 4096 };

struct PeftOverride {
    Pattern *pattern;
    double value;
};

static bool add_override(PeftNumber *number, const char *key, const json_t *value, Error *error) {
    if (!json_is_number(value) || number->count == MAX_OVERRIDES)
        return fail(error, "each pattern must give a number, and there may be %d of them", MAX_OVERRIDES);
    char *source = string_format("(*LIMIT_MATCH=100000)\\A(?:(.*\\.)?(%s)$)", key);
    struct PeftOverride override = {.value = json_number_value(value)};
    bool ok = pattern_compile(source, false, &override.pattern, error);
    if (ok)
        APPEND(number->overrides, number->count, override);
    free(source);
    return ok;
}

bool peft_number_read(const JsonFile *config, const char *name, const char *patterns, PeftNumber *number,
                      Error *error) {
    const char *key;
    const json_t *value;
    json_object_foreach(json_object_get(config->root, patterns), key, value) {
        if (!add_override(number, key, value, error))
            return fail_within(error, "%s: %.200s in %s", config->path, key, patterns);
    }
    return json_file_double(config, name, JSON_OPTIONAL, -1e30, 1e30, &number->usual, error);
}

void peft_number_release(PeftNumber *number) {
    for (int i = 0; i < number->count; i++)
        pattern_free(number->overrides[i].pattern);
    free(number->overrides);
    *number = (PeftNumber){0};
}

double peft_number_for(const PeftNumber *number, const char *module) {
    for (int i = 0; i < number->count; i++) {
        Span rest = span_of(module), match;
        if (pattern_next(number->overrides[i].pattern, &rest, &match))
            return number->overrides[i].value;
    }
    return number->usual;
}
