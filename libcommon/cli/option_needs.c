// Names each option that was given and cannot take effect.
#include "base/log.h"
#include "cli/options_internal.h"

#include <assert.h>

// Whether the option has one of `values`; or, if those are NULL, is on.
static bool has_value(const Binding *binding, const char *values) {
    json_auto_t *whole = binding_to_json(binding);
    const json_t *value = json_is_array(whole) ? json_array_get(whole, 0) : whole;
    return values ? json_is_string(value) && name_position(json_string_value(value), values) >= 0
                  : json_is_true(value) || json_string_length(value) > 0 || json_number_value(value) != 0;
}

// Why none of a clause's conditions holds, as a new string; or NULL. Each is NAME or NAME=A|B, or either
// after a "!".
static char *explain_clause(const Options *options, const Binding *binding, char *clause) {
    AUTO_FREE char *why = NULL;
    while (clause) {
        bool is_negated = clause[0] == '!';
        char *values = strsep(&clause, "/") + is_negated;
        const Binding *needed = options_find(options, strsep(&values, "="));
        assert(needed);
        // A shared config file holds options for a tool's other commands too.
        if (has_value(needed, values) != is_negated ||
            (needed->option->positional && binding->origin == ORIGIN_CONFIG))
            return NULL;
        string_join(&why, " and ", is_negated ? "with" : "without");
        if (!needed->option->positional)
            string_append(&why, " --%s", needed->option->name);
        if (values)
            string_append(&why, " %s", values);
    }
    return string_copy(why);
}

// A config file that dit-train wrote lists every default, so a default value in a file asks for nothing.
static bool was_asked_for(const Binding *binding) {
    return binding->origin == ORIGIN_COMMAND_LINE ||
           (binding->origin == ORIGIN_CONFIG && !binding->is_implied && !binding_is_at_default(binding));
}

void options_unused(const Options *options, const char *name, const char *why) {
    Binding *binding = options_find(options, name);
    assert(binding);
    if (binding->is_reported_unused || !was_asked_for(binding))
        return;
    binding->is_reported_unused = true;
    log_warning("--%s has no effect %s", binding->option->name, why);
}

// Why the first clause that fails does so with these values, as a new string; or NULL.
static char *explain_needs(const Options *values, const Binding *binding) {
    char *needs = binding->option->needs ? string_copy(binding->option->needs) : NULL, *why = NULL;
    for (char *rest = needs; rest && !why;)
        why = explain_clause(values, binding, strsep(&rest, " "));
    free(needs);
    return why;
}

void options_name_unused_in(const Options *options, const Options *const *cases, int64_t count) {
    for (const Binding *binding = options->bindings; binding < options->bindings + options->count;
         binding++) {
        AUTO_FREE char *why = NULL;
        for (int64_t i = 0; i < count && (i == 0 || why); i++) {
            free(why);
            why = explain_needs(cases[i], binding);
        }
        if (why)
            options_unused(options, binding->option->name, why);
    }
}

void options_name_unused(const Options *options) {
    options_name_unused_in(options, &options, 1);
}
