#include "adapters/patterns.h"

#include "adapters/targets.h"
#include "base/memory.h"

#include <math.h>

#define SEPARATORS ",; \t\r\n"

static bool refuse(const PatternSyntax *syntax, const char *entry, Error *error) {
    return fail_usage(error,
                      "%s: '%.100s' does not start with layers, = and a %s from %g to %g; write it as '%s'",
                      syntax->flag, entry, syntax->is_integer ? "whole number" : "number", syntax->min,
                      syntax->max, syntax->example);
}

bool layer_pattern_parse(const PatternSyntax *syntax, const char *text, LayerPattern *pattern, Error *error) {
    *pattern = (LayerPattern){0};
    for (const char *at = text; at && *(at += strspn(at, SEPARATORS));) {
        const char *equals = strchr(at, '=');
        if (!equals || equals == at)
            return refuse(syntax, at, error);
        char *end;
        double value = strtod(equals + 1, &end);
        // A digit after the comma is a decimal comma, since no layer's name starts with one.
        bool ends =
            end > equals + 1 && strchr(SEPARATORS, *end) && !(*end == ',' && strspn(end + 1, "0123456789"));
        if (!ends || !(value >= syntax->min && value <= syntax->max) ||
            (syntax->is_integer && value != trunc(value)))
            return refuse(syntax, at, error);
        APPEND(pattern->entries, pattern->count,
               (PatternEntry){string_format("%.*s", (int)(equals - at), at), .value = value});
        at = end;
    }
    return true;
}

void layer_pattern_release(LayerPattern *pattern) {
    for (int i = 0; i < pattern->count; i++)
        free(pattern->entries[i].layers);
    free(pattern->entries);
    *pattern = (LayerPattern){0};
}

int layer_pattern_find(const LayerPattern *pattern, const char *module) {
    int found = -1;
    for (int i = pattern->count - 1; i >= 0; i--) {
        if (adapter_targets_list_has(pattern->entries[i].layers, module)) {
            pattern->entries[i].is_used = true;
            found = i;
        }
    }
    return found;
}

double layer_pattern_value(const LayerPattern *pattern, const char *module, double otherwise) {
    int found = layer_pattern_find(pattern, module);
    return found < 0 ? otherwise : pattern->entries[found].value;
}

bool layer_pattern_check_used(const PatternSyntax *syntax, const LayerPattern *pattern, Error *error) {
    for (int i = 0; i < pattern->count; i++)
        if (!pattern->entries[i].is_used)
            return fail_usage(
                error,
                "%s: %.200s is none of the layers that are trained; name them as in --lora-target, "
                "as '%s' does",
                syntax->flag, pattern->entries[i].layers, syntax->example);
    return true;
}
