// libyaml's events, as Jansson values.
#include "base/document_syntax.h"
#include "base/memory.h"

#include <yaml.h>

// Of the document with every alias written out. A value counts its text and VALUE_BYTES.
enum { MAX_EXPANDED_BYTES = 16 << 20, VALUE_BYTES = 64 };

typedef struct {
    yaml_parser_t parser;
    yaml_event_t event;
    json_t *anchors; // name: [value, its expanded bytes, its levels of nesting]
    json_t *repeated;
    int64_t expanded_bytes;
    int deepest;
    json_error_t *fault;
} Reader;

static json_t *refuse(Reader *reader, const char *why) {
    return document_refuse(reader->fault, reader->event.start_mark.line + 1, why);
}

static bool next_event(Reader *reader) {
    yaml_event_delete(&reader->event);
    if (yaml_parser_parse(&reader->parser, &reader->event))
        return true;
    return document_refuse(reader->fault, reader->parser.problem_mark.line + 1,
                           memory_required((char *)reader->parser.problem));
}

static json_t *read_scalar(Reader *reader) {
    const yaml_event_t *event = &reader->event;
    const char *text = (const char *)event->data.scalar.value, *tag = (const char *)event->data.scalar.tag;
    if (strlen(text) < event->data.scalar.length)
        return refuse(reader, HOLDS_NUL);
    if (event->data.scalar.style != YAML_PLAIN_SCALAR_STYLE || (tag && !strcmp(tag, YAML_STR_TAG)))
        return json_string_nocheck(text);
    if (!text[0] || !strcmp(text, "~") || !strcasecmp(text, "null"))
        return json_null();
    if (!strcmp(text, "true") || !strcmp(text, "false"))
        return json_boolean(text[0] == 't');
    return document_scalar(text);
}

static json_t *read_value(Reader *reader, int depth);

// "<<: *base" brings in the keys of a mapping, or of several, that this one lacks.
static void merge(json_t *object, json_t *from) {
    json_object_update_missing(object, from);
    for (size_t i = 0; i < json_array_size(from); i++)
        json_object_update_missing(object, json_array_get(from, i));
}

// `seen` has the keys that the mapping itself has given.
static bool read_member(Reader *reader, json_t *object, json_t *seen, int depth) {
    if (reader->event.type != YAML_SCALAR_EVENT)
        return refuse(reader, "a key is not a plain name");
    AUTO_FREE char *key = string_copy((const char *)reader->event.data.scalar.value);
    reader->expanded_bytes += (int64_t)strlen(key);
    json_auto_t *value = next_event(reader) ? read_value(reader, depth) : NULL;
    if (!value)
        return false;
    if (!strcmp(key, "<<")) {
        merge(object, value);
    } else {
        json_object_set_nocheck(json_object_get(seen, key) ? reader->repeated : seen, key, json_true());
        json_object_set_nocheck(object, key, value);
    }
    return true;
}

static json_t *read_collection(Reader *reader, int depth) {
    bool is_mapping = reader->event.type == YAML_MAPPING_START_EVENT;
    json_auto_t *result = is_mapping ? json_object() : json_array(), *seen = json_object();
    yaml_event_type_t end = is_mapping ? YAML_MAPPING_END_EVENT : YAML_SEQUENCE_END_EVENT;
    bool ok = next_event(reader);
    while (ok && reader->event.type != end)
        ok = (is_mapping ? read_member(reader, result, seen, depth)
                         : json_array_append_new(result, read_value(reader, depth)) == 0) &&
             next_event(reader);
    return ok ? json_incref(result) : NULL;
}

static bool count_in(Reader *reader, int64_t bytes, int depth) {
    reader->expanded_bytes += bytes;
    reader->deepest = (int)max_i64(reader->deepest, depth);
    if (depth > MAX_NESTING)
        return refuse(reader, TOO_DEEP);
    return reader->expanded_bytes <= MAX_EXPANDED_BYTES ||
           refuse(reader, "with its aliases written out, it passes 16 MiB");
}

static json_t *read_alias(Reader *reader, int depth) {
    json_t *value;
    int bytes, levels;
    json_t *anchor = json_object_get(reader->anchors, (const char *)reader->event.data.alias.anchor);
    if (json_unpack(anchor, "[oii]", &value, &bytes, &levels) != 0)
        return refuse(reader, "an alias names no earlier anchor");
    return count_in(reader, bytes, depth + levels) ? json_incref(value) : NULL;
}

// The value that starts with the current event, inside `depth` collections.
static json_t *read_value(Reader *reader, int depth) {
    const yaml_event_t *event = &reader->event;
    if (event->type == YAML_ALIAS_EVENT)
        return read_alias(reader, depth);
    bool is_scalar = event->type == YAML_SCALAR_EVENT;
    // The events of mappings and sequences start with their anchor too.
    const char *name = (const char *)event->data.scalar.anchor;
    AUTO_FREE char *anchor = name ? string_copy(name) : NULL;
    int64_t bytes_before = reader->expanded_bytes;
    int deepest_before = reader->deepest;
    reader->deepest = depth;
    json_t *value = NULL;
    if (count_in(reader, VALUE_BYTES + (is_scalar ? (int64_t)event->data.scalar.length : 0),
                 depth + !is_scalar))
        value = is_scalar ? read_scalar(reader) : read_collection(reader, depth + 1);
    if (value && anchor)
        json_object_set_new_nocheck(
            reader->anchors, anchor,
            json_pack("[Oii]", value, (int)(reader->expanded_bytes - bytes_before), reader->deepest - depth));
    reader->deepest = (int)max_i64(reader->deepest, deepest_before);
    return value;
}

static json_t *read_stream(Reader *reader) {
    json_auto_t *root = NULL;
    while (next_event(reader)) {
        if (reader->event.type == YAML_STREAM_END_EVENT)
            return root ? json_incref(root) : json_object();
        if (reader->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        json_auto_t *value = next_event(reader) ? read_value(reader, 0) : NULL;
        if (!value)
            break;
        if (json_is_null(value)) // after a closing "---"
            continue;
        if (root)
            return refuse(reader, "it holds more than one document");
        root = json_incref(value);
    }
    return NULL;
}

json_t *yaml_to_json(const char *text, json_t *repeated, json_error_t *fault) {
    Reader reader = {.anchors = json_object(), .repeated = repeated, .fault = fault};
    memory_required(yaml_parser_initialize(&reader.parser) ? &reader : NULL);
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)text, strlen(text));
    json_t *root = read_stream(&reader);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    json_decref(reader.anchors);
    return root;
}
