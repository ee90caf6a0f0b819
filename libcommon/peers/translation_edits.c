// The edits that a translation is made of.
#include "peers/translation.h"

#include <stdio.h>

const char *translation_format(Translation *t, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = string_vformat(format, arguments);
    va_end(arguments);
    return options_keep(t->options, text);
}

const char *value_text(Translation *t, const json_t *value) {
    if (!value || json_is_null(value))
        return NULL;
    char *text;
    size_t bytes;
    FILE *stream = memory_required(open_memstream(&text, &bytes));
    for (size_t i = 0; i < (json_is_array(value) ? json_array_size(value) : 1); i++) {
        AUTO_FREE char *item = json_to_bare_text(json_is_array(value) ? json_array_get(value, i) : value);
        fprintf(stream, "%s%s", i ? "," : "", item);
    }
    fclose(stream);
    return options_keep(t->options, text);
}

bool same_value_text(const char *a, const char *b) {
    double first, second;
    return text_to_real(a, &first) && text_to_real(b, &second) ? first == second : !strcasecmp(a, b);
}

const char *setting_text(Translation *t, const char *key) {
    return value_text(t, json_object_get(t->settings, key));
}

bool setting_is_on(const Translation *t, const char *key) {
    return value_is_on(json_object_get(t->settings, key));
}

const char *setting_chosen(Translation *t, const char *key) {
    const json_t *tables[] = {t->typed, t->settings, t->defaults};
    const char *text = NULL;
    for (int i = 0; !text && i < COUNT_OF(tables); i++)
        text = value_text(t, json_object_get(tables[i], key));
    return text ? text : "";
}

const char *setting_take(Translation *t, const char *key) {
    const char *text = setting_text(t, key);
    json_object_del(t->settings, key);
    return text;
}

bool setting_take_flag(Translation *t, const char *key) {
    bool on = setting_is_on(t, key);
    if (!value_is_switch(json_object_get(t->settings, key)))
        translation_fault(t, "%s takes true or false, not '%.80s'; correct it", key, setting_text(t, key));
    json_object_del(t->settings, key);
    return on;
}

void setting_take_number(Translation *t, const char *key, double *number) {
    const char *text = setting_take(t, key);
    double value;
    if (text && text_to_real(text, &value) && value >= 0 && value <= 1e9)
        *number = value;
    else if (text)
        translation_fault(t, "%s takes a number from 0 to 1e9, not '%.80s'; correct it", key, text);
}

static const char *original_name(const Translation *t, const char *key) {
    const char *original = json_get_string(t->file->original_names, key);
    return original ? original : key;
}

void setting_ignore(Translation *t, const char *key) {
    if (setting_take(t, key))
        string_append(&t->unneeded, "%s%.80s", t->unneeded ? ", " : "", original_name(t, key));
}

void setting_drop(Translation *t, const char *key, const char *option, const char *why) {
    if (setting_take(t, key) && !options_typed(t->options, key))
        translation_warn_in(t, option,
                            translation_format(t, "%.80s has no effect %s", original_name(t, key), why));
    json_object_del(t->file->original_names, key);
}

// Takes `value`. `winner` is the key that it comes from, or NULL.
static void replace(Translation *t, const char *key, json_t *value, const char *winner) {
    const char *earlier = setting_text(t, key), *text = value_text(t, value);
    if (earlier && !same_value_text(earlier, text))
        setting_drop(t, key, key,
                     winner
                         ? translation_format(t, "beside %.80s, which decides the same", winner)
                         : translation_format(t, "beside the file's other keys, which make it %.80s", text));
    json_object_set_new(t->settings, key, value);
}

bool setting_move(Translation *t, const char *from, const char *to) {
    json_t *value = json_object_get(t->settings, from);
    bool is_there = value && !json_is_null(value);
    if (is_there) {
        replace(t, to, json_incref(value), from);
        json_object_set_new(t->file->original_names, to, json_string(original_name(t, from)));
    }
    json_object_del(t->settings, from);
    return is_there;
}

void setting_put_text(Translation *t, const char *key, const char *value) {
    replace(t, key, json_string_nocheck(value), NULL);
}

void setting_imply(Translation *t, bool is_default, const char *key, const char *value) {
    if (is_default)
        json_object_set_new(t->defaults, key, json_string_nocheck(value));
    else
        setting_put_text(t, key, value);
}

bool translation_decides(const Translation *t, const char *option) {
    return options_find(t->options, option) && !options_typed(t->options, option);
}

void translation_warn_in(Translation *t, const char *option, const char *text) {
    if (options_find(t->options, option))
        options_warn(t->options, "%s: %s", t->file->path, text);
}

void translation_warn_text(Translation *t, const char *option, const char *text) {
    if (!options_typed(t->options, option))
        translation_warn_in(t, option, text);
}

void translation_fault_text(Translation *t, const char *text) {
    Error error;
    error_set(&error, STATUS_USAGE, "%s: %s", t->file->path, text);
    options_fault(t->options, &error);
}

void translation_refuse(Translation *t, const char *what, const char *remedy) {
    translation_fault(t, "%.200s is not supported, and ignoring it would change the result; %s", what,
                      remedy);
}

void translation_refuse_value(Translation *t, const char *key, const char *value, const char *remedy) {
    // A table or an address may hold a token.
    bool is_shown = !strchr(value, '{') && !strstr(value, "://");
    translation_refuse(t, is_shown ? translation_format(t, "%s = %.80s", key, value) : key, remedy);
}
