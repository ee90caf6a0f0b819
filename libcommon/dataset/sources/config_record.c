#include "dataset/sources/config_record.h"

#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "base/words.h"
#include "cache-format/samples.h"
#include "cli/options_internal.h"
#include "dataset/sources/description.h"

// FORMAT.md has its layout.
#define CACHE_CONFIGS "configs"

// dit-bucket's options that do not shape the samples.
#define NOT_RECORDED "append|strict|preview|cache|config|threads|overwrite|json|quiet"
// Later tools have these too, so a file that names no dataset may give them for those alone.
#define SHARED_OPTIONS "resolution|text-encoding"

// A description's further entries are recorded as one hash.
enum { MAX_NAMED_ENTRIES = 64, MAX_CHANGES_SHOWN = 3 };

static void put_text(json_t *table, const char *key, const char *text) {
    json_object_set_new(table, key, json_text(text));
}

static size_t item_count(const json_t *value) {
    return json_is_array(value) ? json_array_size(value) : value && !json_is_null(value);
}

static const json_t *item_at(const json_t *value, size_t i) {
    return json_is_array(value) ? json_array_get(value, i) : value;
}

// As text, so that 64, "64" and [64] are equal.
static void put_value(json_t *table, const char *key, const json_t *value) {
    AUTO_FREE char *text = NULL;
    for (size_t i = 0; i < item_count(value); i++) {
        AUTO_FREE char *item = json_to_bare_text(item_at(value, i));
        string_join(&text, ",", item);
    }
    if (text)
        put_text(table, key, text);
}

// Notes where the paths that were put under `key` lead, from the file at `owner`.
static void put_places(json_t *config, const char *key, const json_t *paths, const char *owner) {
    AUTO_FREE char *folder = path_directory(owner);
    json_t *places = json_array();
    for (size_t i = 0; i < item_count(paths); i++) {
        AUTO_FREE char *name = json_to_bare_text(item_at(paths, i)), *beside = path_join(folder, name),
                       *place = path_absolute(path_exists(beside) || !path_exists(name) ? beside : name);
        json_array_append_new(places, json_text(place));
    }
    json_object_set_new(json_object_get(config, "places"), key, places);
}

static json_t *describe(json_t *config, const Description *description, const char *path,
                        const char *prefix) {
    json_t *described = json_object(), *entry, *value;
    const char *name;
    size_t i;
    json_object_foreach(description->training, name, value) put_value(described, name, value);
    Hasher *further = hasher_new();
    json_array_foreach(description->subsets, i, entry) {
        json_t *settings = json_object_get(entry, "settings");
        if (i >= MAX_NAMED_ENTRIES) {
            AUTO_FREE char *text = memory_required(json_dumps(settings, JSON_SORT_KEYS));
            hasher_add_string(further, text);
            continue;
        }
        json_object_foreach(settings, name, value) {
            AUTO_FREE char *key = string_format("%sdataset %zu's %s", prefix, i + 1, name);
            put_value(described, key, value);
            if (name_position(name, "sources|mask-dir|reference-dir|metadata-file") >= 0)
                put_places(config, key, value, path);
        }
    }
    put_text(described, "the hash of the further datasets", hash_hex(hasher_finish(further)).text);
    if (json_array_size(description->subsets) <= MAX_NAMED_ENTRIES)
        json_object_del(described, "the hash of the further datasets");
    return described;
}

// Each source gets null if it is no description that is here, and its fault if it cannot be read.
static void put_descriptions(json_t *config, Options *bucket, StringList sources) {
    for (int64_t i = 0; i < sources.count; i++) {
        const char *path = options_config_path(bucket, sources.items[i], PATH_TO_READ);
        AUTO_FREE char *prefix = i ? string_format("source %lld's ", (long long)i + 1) : string_copy("");
        Description description = {0};
        Error error;
        bool was_muted = log_is_muted();
        log_mute(true); // its warnings are for dit-bucket to give, once
        bool ok = document_format(path) == DOCUMENT_NONE || !path_is_file(path) ||
                  description_load(path, &description, &error);
        log_mute(was_muted);
        json_array_append_new(json_object_get(config, "described"),
                              !ok                ? json_text(error.message)
                              : description.peer ? describe(config, &description, path, prefix)
                                                 : json_null());
        description_free(&description);
    }
}

static json_t *written_paths(const Binding *binding) {
    json_t *paths = json_array();
    StringList list =
        option_is_list(binding->option) ? *(StringList *)binding->field : (StringList){binding->field, 1};
    for (int64_t i = 0; i < list.count && list.items[i]; i++)
        json_array_append_new(paths, json_text(list.items[i]));
    return paths;
}

static void put_option(json_t *config, Options *bucket, const Binding *binding, const char *config_path) {
    const Option *option = binding->option;
    bool is_path = option->kind == OPTION_PATH || option->kind == OPTION_PATHS;
    bool is_given = binding->origin == ORIGIN_CONFIG && !binding->is_implied;
    json_auto_t *value = is_path                       ? written_paths(binding)
                         : option->kind == OPTION_FLAG ? json_boolean(*(bool *)binding->field)
                                                       : binding_to_json(binding);
    if (option->positional) {
        StringList sources = *(StringList *)binding->field;
        put_descriptions(config, bucket, sources);
        // ai-toolkit's file is its own description, under whatever name.
        if (sources.count == 1 && path_is_same(sources.items[0], config_path)) {
            put_text(json_object_get(config, "given"), option->name, "the config itself");
            return;
        }
    }
    put_value(json_object_get(config, is_given ? "given" : "defaults"), option->name, value);
    if (is_path && item_count(value))
        put_places(config, option->name, value, config_path);
}

// What the tool's --config says to dit-bucket, as a new object; NULL without one.
static json_t *read_config(const Options *options, const char *cache) {
    const char *path = options->config_file.path;
    if (!path)
        return NULL;
    Options *bucket = options_of_config_alone(options, options->tool->toolchain->first_stage);
    AUTO_FREE char *file = path_absolute(path), *folder = path_absolute(cache);
    json_t *config = json_pack("{s:o, s:o, s:{}, s:{}, s:[], s:{}}", "file", json_text(file), "cache",
                               json_text(folder), "given", "defaults", "described", "places");
    for (const Binding *binding = bucket->bindings; binding < bucket->bindings + bucket->count; binding++)
        if (name_position(binding->option->name, NOT_RECORDED) < 0)
            put_option(config, bucket, binding, path);
    options_free(bucket);
    return config;
}

static bool have_equal(const json_t *a, const json_t *b, const char *key) {
    return json_equal(json_object_get(a, key), json_object_get(b, key));
}

// NULL unless the record is of that list: a dit-bucket that keeps no record may have replaced the list.
static json_t *recorded_configs(const Cache *cache, Hash list) {
    const json_t *record = json_object_get(cache_settings(cache), CACHE_CONFIGS);
    const char *id = json_get_string(record, "list");
    return id && !strcmp(id, hash_hex(list).text) ? json_object_get(record, "files") : NULL;
}

bool config_record_save(Cache *cache, const Options *options, const Hash *extended, Error *error) {
    json_auto_t *config = read_config(options, cache_folder(cache)), *configs = json_array();
    json_t *earlier = extended ? recorded_configs(cache, *extended) : NULL, *other;
    size_t i;
    json_array_foreach(earlier, i, other) {
        if (!config || !have_equal(other, config, "file") || !path_is_file(options->config_file.path))
            json_array_append(configs, other);
    }
    // A record of only the appended part would refuse the config that made the rest.
    if (config && (earlier || !extended))
        json_append_once(configs, config);
    if (!json_array_size(configs) && !json_object_get(cache_settings(cache), CACHE_CONFIGS))
        return true;
    Hash list;
    bool found;
    if (!cache_current_list(cache, &list, &found, error))
        return false;
    json_auto_t *changes = json_pack(
        "{s:o?}", CACHE_CONFIGS,
        json_array_size(configs) ? json_pack("{s:s, s:O}", "list", hash_hex(list).text, "files", configs)
                                 : NULL);
    return cache_update_settings(cache, changes, error);
}

typedef struct {
    const json_t *old, *new;
    char *text; // the first few changes, for a message
    int count;
} Comparison;

static void add_change(Comparison *c, const char *key, const char *old, const char *new) {
    if (c->count++ < MAX_CHANGES_SHOWN)
        string_append(&c->text, "%s%.80s is %s%.100s%s, and was %s%.100s%s", c->text ? "; " : "", key,
                      new ? "'" : "", new ? new : "not set", new ? "'" : "", old ? "'" : "",
                      old ? old : "not set", old ? "'" : "");
}

// A path that is written in another way may lead to the same place. One that is written alike may lead to
// another job's folder, which cannot be told from a copy if the cache has moved too.
static void compare_value(Comparison *c, const char *key, const char *old, const char *new) {
    const json_t *old_places = json_object_get(json_object_get(c->old, "places"), key),
                 *new_places = json_object_get(json_object_get(c->new, "places"), key);
    if (json_equal(old_places, new_places))
        return;
    if (old && new ? strcmp(old, new) != 0 : old != new) {
        add_change(c, key, old, new);
        return;
    }
    for (size_t i = 0; have_equal(c->old, c->new, "cache") && i < json_array_size(new_places); i++) {
        const char *was = json_string_value(json_array_get(old_places, i)),
                   *is = json_string_value(json_array_get(new_places, i));
        if (was && path_exists(was) && path_exists(is) && !path_is_same(was, is))
            add_change(c, key, was, is);
    }
}

// A new object with the keys of both. Either may be NULL.
static json_t *keys_of(json_t *a, json_t *b) {
    json_t *keys = json_object();
    json_object_update(keys, a);
    json_object_update(keys, b);
    return keys;
}

static const char *option_text(const json_t *config, const char *name) {
    const char *given = json_get_string(json_object_get(config, "given"), name);
    return given ? given : json_get_string(json_object_get(config, "defaults"), name);
}

// Two defaults are never compared: they may depend on a model that is not on this machine.
static void compare_options(Comparison *c) {
    json_t *given = json_object_get(c->new, "given"), *unused;
    // Another file that names no dataset, such as a recipe, answers only for what it gives.
    bool is_whole = json_object_get(given, "sources") || have_equal(c->old, c->new, "file");
    json_auto_t *names = keys_of(given, is_whole ? json_object_get(c->old, "given") : NULL);
    const char *name;
    json_object_foreach(names, name, unused) {
        if (is_whole || name_position(name, SHARED_OPTIONS) < 0)
            compare_value(c, name, option_text(c->old, name), option_text(c->new, name));
    }
}

static void compare_descriptions(Comparison *c) {
    json_t *new, *unused;
    size_t i;
    json_array_foreach(json_object_get(c->new, "described"), i, new) {
        json_t *old = json_array_get(json_object_get(c->old, "described"), i);
        if (json_is_object(old) && json_is_string(new) && c->count++ < MAX_CHANGES_SHOWN)
            string_append(&c->text, "%s%.300s", c->text ? "; " : "", json_string_value(new));
        if (!json_is_object(old) || !json_is_object(new))
            continue;
        json_auto_t *keys = keys_of(new, old);
        const char *key;
        json_object_foreach(keys, key, unused)
            compare_value(c, key, json_get_string(old, key), json_get_string(new, key));
    }
}

// The changes from the nearest of `configs`, as a new text; NULL if one of them has none.
static char *find_changes(const json_t *configs, const json_t *config) {
    Comparison nearest = {0};
    for (size_t i = 0; i < json_array_size(configs); i++) {
        Comparison c = {json_array_get(configs, i), config, NULL, 0};
        compare_options(&c);
        compare_descriptions(&c);
        bool is_nearer = i == 0 || c.count < nearest.count;
        free(is_nearer ? nearest.text : c.text);
        nearest = is_nearer ? c : nearest;
    }
    if (nearest.count > MAX_CHANGES_SHOWN)
        string_append(&nearest.text, "; and %d more", nearest.count - MAX_CHANGES_SHOWN);
    return nearest.text;
}

bool config_record_check(const char *folder, const Options *options, bool is_plan, Error *error) {
    const char *path = options->config_file.path;
    Error reported_later;
    Cache *cache = path && cache_exists(folder) ? cache_open(folder, CACHE_READ, &reported_later) : NULL;
    Hash list;
    bool found = false;
    json_auto_t *configs = cache && cache_current_list(cache, &list, &found, &reported_later) && found
                               ? json_incref(recorded_configs(cache, list))
                               : NULL;
    cache_close(cache);
    json_auto_t *config = configs ? read_config(options, folder) : NULL;
    AUTO_FREE char *changes = find_changes(configs, config);
    if (!changes)
        return true;
    AUTO_FREE char *word = shell_word(path);
    AUTO_FREE char *message = string_format(
        "%s asks for other samples than cache %s was prepared with (%s); run dit-bucket --config %s again%s, "
        "then the encoders, or give each job its own --cache",
        path, folder, changes, word,
        json_array_size(configs) > 1 ? ", and with --append for the list's other configs" : "");
    if (is_plan)
        log_warning("this plan may be for the old samples: %s", message);
    return is_plan || fail_usage(error, "%s", message);
}
