#include "base/json.h"

#include "base/encoding.h"
#include "base/files.h"
#include "base/memory.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <utf8proc.h>

// What Jansson allocates on a 64-bit machine, rounded up. A member's key counts as a string besides.
enum { OBJECT_BYTES = 224, ARRAY_BYTES = 128, STRING_BYTES = 80, NUMBER_BYTES = 32, SLOT_BYTES = 16 };

typedef struct {
    int64_t depth, values, memory_bytes;
} Measure;

// Of the string, number or word that starts the text.
static int64_t token_length(const char *text, int64_t bytes) {
    int64_t length = 1;
    if (*text == '"') {
        while (length < bytes && text[length] != '"')
            length += text[length] == '\\' ? 2 : 1;
        return length + 1;
    }
    while (length < bytes && (isalnum((unsigned char)text[length]) || text[length] == '.' ||
                              text[length] == '-' || text[length] == '+'))
        length++;
    return length;
}

static Measure measure(const char *text, int64_t bytes) {
    Measure m = {.memory_bytes = bytes};
    int64_t longest = 0;
    for (int64_t at = 0, length; at < bytes && m.depth <= MAX_NESTING && m.values <= MAX_JSON_VALUES;
         at += length) {
        char c = text[at];
        length = c == '"' || isalnum((unsigned char)c) ? token_length(text + at, bytes - at) : 1;
        longest = max_i64(longest, length);
        m.depth += (c == '[' || c == '{') - (c == ']' || c == '}');
        m.values += c == ',' || c == '[' || c == '{';
        m.memory_bytes += c == '"'                    ? STRING_BYTES + length
                          : c == '{'                  ? OBJECT_BYTES
                          : c == '['                  ? ARRAY_BYTES
                          : c == ',' || c == ':'      ? SLOT_BYTES
                          : isdigit((unsigned char)c) ? NUMBER_BYTES
                                                      : 0;
    }
    m.memory_bytes += 2 * longest; // the lexer's buffer, which doubles
    return m;
}

json_t *json_parse_bounded(const char *text, int64_t bytes, size_t flags, JsonRoomMib room,
                           json_error_t *fault) {
    Measure m = measure(text, bytes);
    if (m.depth <= MAX_NESTING && m.values <= MAX_JSON_VALUES && m.memory_bytes <= room * MIB)
        return json_loadb(text, (size_t)bytes, flags, fault);
    *fault = (json_error_t){0};
    if (m.depth > MAX_NESTING || m.values > MAX_JSON_VALUES)
        snprintf(fault->text, sizeof fault->text,
                 m.depth > MAX_NESTING ? TOO_DEEP : "it has over a million values");
    else
        snprintf(fault->text, sizeof fault->text, "parsing it would take over the limit of %d MiB",
                 (int)room);
    return NULL;
}

bool json_file_parse(const char *path, const char *text, int64_t bytes, JsonFile *file, Error *error) {
    const char *start = text + text_mark_bytes(text, bytes);
    json_error_t fault;
    *file = (JsonFile){json_parse_bounded(start, text + bytes - start, 0, JSON_ROOM_SMALL, &fault),
                       string_copy(path)};
    if (json_is_object(file->root))
        return true;
    if (file->root)
        error_set(error, STATUS_FAILED,
                  "%s holds a JSON list, not an object; check that it is the right file", path);
    else if (fault.line < 1)
        error_set(error, STATUS_FAILED, "%s cannot be read: %s; check that it is the right file", path,
                  fault.text);
    else
        error_set(error, STATUS_FAILED, "%s is not valid JSON (line %d: %s); correct it, or restore it", path,
                  fault.line, fault.text);
    json_file_close(file);
    return false;
}

bool json_file_load(const char *path, JsonFile *file, Error *error) {
    *file = (JsonFile){0};
    char *text;
    int64_t bytes;
    bool ok = file_read(path, JSON_ROOM_SMALL * MIB, &text, &bytes, error) &&
              json_file_parse(path, text, bytes, file, error);
    free(text);
    return ok;
}

json_t *json_load_kept(const char *folder, const char *name) {
    char *path = path_join(folder, name);
    json_t *value = json_load_file(path, 0, NULL);
    free(path);
    return value;
}

void json_file_close(JsonFile *file) {
    json_decref(file->root);
    free(file->path);
    *file = (JsonFile){0};
}

static const json_t *find_value(const JsonFile *file, const char *key) {
    const json_t *value = json_object_get(file->root, key);
    return json_is_null(value) ? NULL : value;
}

// For a key that holds no usable value: true only if it is optional and absent.
__attribute__((format(printf, 5, 6))) static bool may_lack(const JsonFile *file, const char *key,
                                                           JsonNeed need, Error *error,
                                                           const char *expected_format, ...) {
    const json_t *found = find_value(file, key);
    if (!found && need == JSON_OPTIONAL)
        return true;
    va_list arguments;
    va_start(arguments, expected_format);
    char *expected = string_vformat(expected_format, arguments);
    va_end(arguments);
    char *text = found ? json_to_text(found, false) : string_copy("missing");
    error_set(error, STATUS_FAILED, "%s: \"%s\" is %.80s, and must be %s; correct it, or restore the file",
              file->path, key, text, expected);
    free(text);
    free(expected);
    return false;
}

static bool is_int_within(const json_t *value, int64_t min, int64_t max) {
    return json_is_integer(value) && json_integer_value(value) >= min && json_integer_value(value) <= max;
}

bool json_file_int(const JsonFile *file, const char *key, JsonNeed need, int64_t min, int64_t max,
                   int64_t *value, Error *error) {
    const json_t *found = find_value(file, key);
    if (!is_int_within(found, min, max))
        return may_lack(file, key, need, error, "an integer from %" PRId64 " to %" PRId64, min, max);
    *value = json_integer_value(found);
    return true;
}

bool json_file_double(const JsonFile *file, const char *key, JsonNeed need, double min, double max,
                      double *value, Error *error) {
    const json_t *found = find_value(file, key);
    if (!json_is_number(found) || json_number_value(found) < min || json_number_value(found) > max)
        return may_lack(file, key, need, error, "a number from %g to %g", min, max);
    *value = json_number_value(found);
    return true;
}

bool json_file_bool(const JsonFile *file, const char *key, JsonNeed need, bool *value, Error *error) {
    const json_t *found = find_value(file, key);
    if (!json_is_boolean(found))
        return may_lack(file, key, need, error, "true or false");
    *value = json_is_true(found);
    return true;
}

bool json_file_string(const JsonFile *file, const char *key, JsonNeed need, const char **value,
                      Error *error) {
    const json_t *found = find_value(file, key);
    if (!json_is_string(found))
        return may_lack(file, key, need, error, "a string");
    *value = json_string_value(found);
    return true;
}

bool json_file_ints(const JsonFile *file, const char *key, JsonNeed need, int64_t min, int64_t max,
                    int64_t *values, int capacity, int *count, Error *error) {
    const json_t *found = find_value(file, key);
    size_t length = json_array_size(found);
    bool valid = length > 0 && length <= (size_t)capacity;
    for (size_t i = 0; valid && i < length; i++)
        valid = is_int_within(json_array_get(found, i), min, max);
    if (!valid)
        return may_lack(file, key, need, error, "a list of 1 to %d integers from %" PRId64 " to %" PRId64,
                        capacity, min, max);
    for (size_t i = 0; i < length; i++)
        values[i] = json_integer_value(json_array_get(found, i));
    *count = (int)length;
    return true;
}

json_t *json_text(const char *text) {
    if (!text)
        return json_null();
    int64_t left = (int64_t)strlen(text), length = 0;
    utf8proc_uint8_t *valid = NEW(utf8proc_uint8_t, 3 * left + 1);
    while (left > 0) {
        utf8proc_int32_t point;
        int64_t used = utf8proc_iterate((const utf8proc_uint8_t *)text, left, &point);
        length += utf8proc_encode_char(used > 0 ? point : 0xfffd, valid + length);
        text += max_i64(used, 1);
        left -= max_i64(used, 1);
    }
    json_t *result = json_stringn((const char *)valid, (size_t)length);
    free(valid);
    return result;
}

json_t *json_finite(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

// Jansson takes one precision for a whole document, which writes 0.9 as 0.90000000000000002 or loses bits
// elsewhere. So containers are walked here, and each real gets the fewest digits that read back.
static void write_scalar(FILE *out, const json_t *value) {
    int digits = 17;
    for (int fewer = 16; fewer >= 15 && json_is_real(value); fewer--) {
        char text[32];
        snprintf(text, sizeof text, "%.*g", fewer, json_real_value(value));
        if (strtod(text, NULL) == json_real_value(value))
            digits = fewer;
    }
    json_dumpf(value, out, JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits));
}

// A negative depth keeps it on one line.
static void write_value(FILE *out, const json_t *value, int depth) {
    if (json_is_array(value)) {
        fputc('[', out);
        for (size_t i = 0; i < json_array_size(value); i++) {
            fputs(i ? ", " : "", out);
            write_value(out, json_array_get(value, i), depth);
        }
        fputc(']', out);
    } else if (json_object_size(value) > 0) {
        const char *key, *separator = "{";
        json_t *member;
        json_object_foreach((json_t *)value, key, member) {
            fputs(separator, out);
            separator = depth < 0 ? ", " : ",";
            if (depth >= 0)
                fprintf(out, "\n%*s", 2 * depth + 2, "");
            json_t *name = json_text(key);
            write_scalar(out, name);
            json_decref(name);
            fputs(": ", out);
            write_value(out, member, depth < 0 ? depth : depth + 1);
        }
        if (depth >= 0)
            fprintf(out, "\n%*s", 2 * depth, "");
        fputc('}', out);
    } else {
        write_scalar(out, value);
    }
}

char *json_to_text(const json_t *value, bool indented) {
    char *text = NULL;
    size_t bytes = 0;
    FILE *out = memory_required(open_memstream(&text, &bytes));
    write_value(out, value, indented ? 0 : -1);
    fclose(out);
    return memory_required(text);
}

char *json_to_bare_text(const json_t *value) {
    return json_is_string(value) ? string_copy(json_string_value(value)) : json_to_text(value, false);
}

bool json_save(const char *path, const json_t *value, Error *error) {
    char *text = json_to_text(value, true);
    string_append(&text, "\n");
    bool ok = file_write_atomic(path, text, (int64_t)strlen(text), error);
    free(text);
    return ok;
}
