// Text to fields, and fields to JSON.
#include "base/files.h"
#include "base/json.h"
#include "base/words.h"
#include "cli/options_internal.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <math.h>

// What a list holds, or the kind itself.
static OptionKind item_kind(const Option *option) {
    static const OptionKind items[] = {OPTION_STRING, OPTION_PATH, OPTION_MODEL, OPTION_INT, OPTION_DOUBLE};
    return option_is_list(option) ? items[option->kind - OPTION_STRINGS] : option->kind;
}

typedef union {
    bool flag;
    int position;
    int64_t integer;
    double real;
    const char *text;
} Value;

static size_t value_bytes(OptionKind kind) {
    _Static_assert(sizeof(const char *) == sizeof(Value) && sizeof(double) == sizeof(Value), "64-bit only");
    return kind == OPTION_FLAG ? sizeof(bool) : kind == OPTION_ENUM ? sizeof(int) : sizeof(Value);
}

// The layout of StringList, IntList and DoubleList.
typedef struct {
    Value *items;
    int64_t count;
} List;

static bool parse_integer(const char *text, int64_t *value) {
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    if (end != text && !*end)
        return errno == 0;
    double real; // 1e4, or 16.0
    if (!text_to_real(text, &real) || fabs(real) > 0x1p53 || real != floor(real))
        return false;
    *value = (int64_t)real;
    return true;
}

bool parse_size(const char *text, int64_t *bytes) {
    static const char units[] = "KMGT";
    char *end;
    double value = strtod(text, &end);
    if (end == text || text + strspn(text, "0123456789.") != end)
        return false;
    end += *end == ' ';
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        value = ldexp(value, 10 * (int)(unit - units + 1));
        end++;
    }
    if ((*end && strcasecmp(end, "B") != 0 && (!unit || strcasecmp(end, "iB") != 0)) || value >= 0x1p62)
        return false;
    *bytes = (int64_t)value;
    return true;
}

static bool check_range(const Option *option, double value, const char *text, Error *error) {
    if (option->above_min ? value <= option->min : value < option->min)
        return fail_usage(error, "--%s must be %s %.15g, not %.80s", option->name,
                          option->above_min ? "above" : "at least", option->min, text);
    if (option->max != 0 && (option->below_max ? value >= option->max : value > option->max))
        return fail_usage(error, "--%s must be %s %.15g, not %.80s", option->name,
                          option->below_max ? "below" : "at most", option->max, text);
    return true;
}

static char *choice_at(const char *choices, int position) {
    for (; position > 0; position--)
        choices += strcspn(choices, "|") + 1;
    return string_prefix(choices, strcspn(choices, "|"));
}

// In upper or lower case, or as another program spells it; otherwise -1.
static int choice_position(const Options *options, const Option *option, const char *text) {
    AUTO_FREE char *lower = as_keyword(text);
    int position = name_position(lower, option->choices);
    const char *ours =
        position < 0 && options->foreign ? options->foreign->spelling(option->name, lower) : NULL;
    return ours ? name_position(ours, option->choices) : position;
}

static bool parse_value(Options *options, const Option *option, const char *text, Origin origin, Value *value,
                        Error *error) {
    OptionKind kind = item_kind(option);
    const char *expected = NULL;
    double number = NAN;
    if (kind == OPTION_FLAG) {
        AUTO_FREE char *lower = as_keyword(text);
        int position = name_position(lower, "false|true|no|yes|off|on|0|1");
        value->flag = position % 2 == 1;
        if (position < 0)
            expected = "true or false";
    } else if (kind == OPTION_INT || kind == OPTION_SIZE) {
        if (kind == OPTION_INT ? parse_integer(text, &value->integer) : parse_size(text, &value->integer))
            number = (double)value->integer;
        else
            expected = kind == OPTION_INT ? "a whole number" : "a size such as 8G or 900M";
    } else if (kind == OPTION_DOUBLE) {
        if (text_to_real(text, &value->real))
            number = value->real;
        else
            expected = "a number";
    } else if (kind == OPTION_CHOICE || kind == OPTION_ENUM) {
        value->position = choice_position(options, option, text);
        if (value->position < 0)
            expected = option->choices;
        else if (kind == OPTION_CHOICE)
            value->text = options_keep(options, choice_at(option->choices, value->position));
    } else if (kind == OPTION_STRING) {
        value->text = options_keep(options, string_copy(text));
    } else if (text[0]) {
        return options_resolve_path(options, option, text, origin, &value->text, error);
    } else {
        expected = "a path";
    }
    if (expected)
        return fail_usage(error, "%s%s takes %s, not '%.80s'", option->positional ? "" : "--", option->name,
                          expected, text);
    return isnan(number) || origin == ORIGIN_DEFAULT || check_range(option, number, text, error);
}

static bool extend_list(Options *options, Binding *binding, const char *text, Origin origin, Error *error) {
    List list;
    memcpy(&list, binding->field, sizeof list);
    if (origin > binding->origin) {
        free(list.items);
        list = (List){0};
    }
    bool has_commas = binding->option->kind == OPTION_INTS || binding->option->kind == OPTION_DOUBLES;
    AUTO_FREE char *copy = text ? string_copy(text) : NULL;
    bool ok = true;
    for (char *rest = copy; ok && rest;) {
        Value value = {0};
        ok = parse_value(options, binding->option, strsep(&rest, has_commas ? "," : ""), origin, &value,
                         error);
        APPEND(list.items, list.count, value);
    }
    binding->items = list.items;
    memcpy(binding->field, &list, sizeof list);
    return ok;
}

static bool assign(Options *options, Binding *binding, const char *text, Origin origin, Error *error) {
    if (option_is_list(binding->option))
        return extend_list(options, binding, text, origin, error);
    assert(text);
    Value value = {0};
    if (!parse_value(options, binding->option, text, origin, &value, error))
        return false;
    memcpy(binding->field, &value, value_bytes(binding->option->kind));
    return true;
}

static bool binding_reset(Options *options, Binding *binding, Error *error) {
    const Option *option = binding->option;
    memset(binding->field, 0, option_is_list(option) ? sizeof(List) : value_bytes(option->kind));
    return !option->initial || assign(options, binding, option->initial, ORIGIN_DEFAULT, error);
}

bool options_new(const Tool *tool, void *settings, Options **made, Error *error) {
    Options *options = *made = NEW(Options, 1);
    options->tool = tool;
    options->settings = settings;
    options->foreign = tool->toolchain ? tool->toolchain->foreign : NULL;
    for (int i = 0; i < MAX_OPTION_GROUPS; i++) {
        const OptionGroup *group = &tool->groups[i];
        for (const Option *option = group->options; option && option->name; option++) {
            APPEND(options->bindings, options->count,
                   (Binding){.option = option, .field = (char *)settings + group->offset + option->offset});
            if (!binding_reset(options, &options->bindings[options->count - 1], error))
                return false;
        }
    }
    return true;
}

bool options_assign(Options *options, const char *name, const char *text, Origin origin, Error *error) {
    if (!strcmp(name, "config") && options_given(options, name))
        return fail_usage(error, "only one --config is read; join the files");
    for (int64_t i = 0; i < options->count; i++) {
        Binding *binding = &options->bindings[i];
        if (strcmp(binding->option->name, name) != 0 || binding->origin > origin)
            continue;
        if (!assign(options, binding, text, origin, error))
            return false;
        binding->origin = origin;
    }
    return true;
}

// NULL for a string that is not set.
static json_t *value_to_json(const Option *option, Value value) {
    OptionKind kind = item_kind(option);
    if (kind == OPTION_FLAG)
        return json_boolean(value.flag);
    if (kind == OPTION_INT || kind == OPTION_SIZE)
        return json_integer(value.integer);
    if (kind == OPTION_DOUBLE)
        return json_finite(value.real);
    if (kind != OPTION_ENUM && !value.text)
        return NULL;
    bool is_path = (kind == OPTION_PATH && strcmp(value.text, "-") != 0) ||
                   (kind == OPTION_MODEL && path_exists(value.text));
    AUTO_FREE char *text = kind == OPTION_ENUM ? choice_at(option->choices, value.position)
                           : is_path           ? path_absolute(value.text)
                                               : string_copy(value.text);
    return json_text(text);
}

json_t *binding_to_json(const Binding *binding) {
    const Option *option = binding->option;
    bool is_set = option->initial || binding->origin != ORIGIN_DEFAULT;
    if (!option_is_list(option)) {
        Value value = {.integer = 0};
        memcpy(&value, binding->field, value_bytes(option->kind));
        return is_set || value.integer ? value_to_json(option, value) : NULL;
    }
    List list;
    memcpy(&list, binding->field, sizeof list);
    json_t *array = is_set || list.count ? json_array() : NULL;
    for (int64_t i = 0; i < list.count; i++)
        json_array_append_new(array, value_to_json(option, list.items[i]));
    return array;
}

bool binding_is_at_default(const Binding *binding) {
    List field;
    Binding fresh = {.option = binding->option, .field = &field};
    Options *owner = NEW(Options, 1);
    binding_reset(owner, &fresh, &(Error){0});
    fresh.origin = binding->origin;
    json_auto_t *initial = binding_to_json(&fresh), *present = binding_to_json(binding);
    free(fresh.items);
    options_free(owner);
    return initial == present || json_equal(initial, present);
}

bool options_assign_json(Options *options, const Option *option, const json_t *value, Origin origin,
                         Error *error) {
    bool is_list = json_is_array(value) && option_is_list(option);
    bool ok = !is_list || options_assign(options, option->name, NULL, origin, error);
    for (size_t i = 0; ok && i < (is_list ? json_array_size(value) : 1); i++) {
        AUTO_FREE char *text = json_to_bare_text(is_list ? json_array_get(value, i) : value);
        ok = options_assign(options, option->name, text, origin, error);
    }
    return ok;
}

bool options_inherit(Options *options, const json_t *settings, Error *error) {
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)settings, key, value) {
        const Binding *binding = options_find(options, key);
        if (!binding || binding->origin != ORIGIN_DEFAULT || json_is_null(value))
            continue;
        const Binding *rival = options_find_rival(options, binding->option);
        if ((!rival || rival->origin < ORIGIN_CONFIG) &&
            !options_assign_json(options, binding->option, value, ORIGIN_INHERITED, error))
            return false;
    }
    return true;
}

json_t *options_to_json(const Options *options) {
    json_t *object = json_object();
    for (int64_t i = 0; i < options->count; i++) {
        const Binding *binding = &options->bindings[i];
        if (options_find(options, binding->option->name) != binding ||
            !strcmp(binding->option->name, "config"))
            continue;
        AUTO_FREE char *key = option_key(binding->option->name);
        json_object_set_new(object, key, binding_to_json(binding)); // which sets nothing for NULL
    }
    return object;
}
