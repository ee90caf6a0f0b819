// JSON files, over Jansson, with errors that name the file and the key.
//
//     JsonFile file;
//     int64_t layers, channels = 64;
//     bool ok = json_file_load(path, &file, error) &&
//               json_file_int(&file, "num_layers", JSON_REQUIRED, 1, 1000, &layers, error) &&
//               json_file_int(&file, "out_channels", JSON_OPTIONAL, 1, 4096, &channels, error);
//     json_file_close(&file);
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdint.h>

enum { MAX_JSON_FILE_BYTES = 64 << 20 };

// The memory that parsing may take, its text included, in MiB.
typedef enum {
    JSON_ROOM_CAPTION = 16, // one on each thread
    JSON_ROOM_SMALL = 64,
    JSON_ROOM_DOCUMENT = 160,
    JSON_ROOM_TABLE = 208,
    JSON_ROOM_FILE = 1024, // a language model's tokenizer takes about eight times its size
} JsonRoomMib;

// json_loadb for text from outside. If it needs more room, or is nested too deep, `fault->line` is 0.
json_t *json_parse_bounded(const char *text, int64_t bytes, size_t flags, JsonRoomMib room,
                           json_error_t *fault);

// The getters also work on one made by hand around an inner object: (JsonFile){inner, file.path}.
typedef struct {
    json_t *root; // an object
    char *path;
} JsonFile;

// The file holds one object, in at most MAX_JSON_FILE_BYTES; a byte order mark is skipped.
bool json_file_load(const char *path, JsonFile *file, Error *error);
bool json_file_parse(const char *path, const char *text, int64_t bytes, JsonFile *file, Error *error);
void json_file_close(JsonFile *file); // accepts a zeroed one, and one that failed to load

// A file of the program's own, as a new value; NULL if it is absent or damaged.
json_t *json_load_kept(const char *folder, const char *name);

// An optional key that is absent or null leaves the value as it was.
typedef enum { JSON_REQUIRED, JSON_OPTIONAL } JsonNeed;

// Ranges are inclusive. A string lasts as long as the file.
bool json_file_int(const JsonFile *file, const char *key, JsonNeed need, int64_t min, int64_t max,
                   int64_t *value, Error *error);
bool json_file_double(const JsonFile *file, const char *key, JsonNeed need, double min, double max,
                      double *value, Error *error);
bool json_file_bool(const JsonFile *file, const char *key, JsonNeed need, bool *value, Error *error);
bool json_file_string(const JsonFile *file, const char *key, JsonNeed need, const char **value, Error *error);
// A list of 1 to `capacity` integers.
bool json_file_ints(const JsonFile *file, const char *key, JsonNeed need, int64_t min, int64_t max,
                    int64_t *values, int capacity, int *count, Error *error);

// An object's member; NULL or 0 if it is absent or of another type, or the object is NULL.
static inline const char *json_get_string(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static inline int64_t json_get_int(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static inline double json_get_number(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

// Appends a new reference to `value`, unless the array has an equal one.
void json_append_once(json_t *array, json_t *value);

// A new string from any bytes, such as a path: what is not UTF-8 becomes U+FFFD. NULL gives null.
json_t *json_text(const char *text);
// A new number; null if it is not finite, which JSON cannot hold.
json_t *json_finite(double value);

// As text that the caller frees: on one line, or indented. Reals read back exactly, and 1e-4 stays short.
char *json_to_text(const json_t *value, bool indented);
// The same on one line, except that a string comes as it is, without quotes or escapes.
char *json_to_bare_text(const json_t *value);
// Indented, and replaced atomically.
bool json_save(const char *path, const json_t *value, Error *error);
