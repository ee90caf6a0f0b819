#include "base/json.h"

#include "base/encoding.h"
#include "base/files.h"
#include "base/memory.h"

#include <inttypes.h>
#include <malloc.h>
#include <math.h>
#include <utf8proc.h>

// A value of three bytes, {}, takes 200 in memory, so a cap on the text's size alone bounds little. Jansson's
// allocations are therefore counted, and its input is cut off once they pass the limit.
static _Thread_local int64_t allocated_bytes;

static int64_t block_bytes(void *block) {
    return block ? (int64_t)(malloc_usable_size(block) + sizeof(size_t)) : 0;
}

static void *counted_malloc(size_t bytes) {
    void *block = malloc(bytes);
    allocated_bytes += block_bytes(block);
    return block;
}

static void counted_free(void *block) {
    allocated_bytes -= block_bytes(block);
    free(block);
}

__attribute__((constructor)) static void count_allocations(void) {
    json_set_alloc_funcs(counted_malloc, counted_free);
}

typedef struct {
    const char *next, *end;
    int64_t max_allocated_bytes;
    bool is_cut_off;
} Input;

static size_t read_input(void *buffer, size_t capacity, void *context) {
    Input *input = context;
    input->is_cut_off = allocated_bytes > input->max_allocated_bytes;
    size_t bytes = input->is_cut_off ? 0 : (size_t)min_i64((int64_t)capacity, input->end - input->next);
    memcpy(buffer, input->next, bytes);
    input->next += bytes;
    return bytes;
}

json_t *json_parse_bounded(const char *text, int64_t bytes, size_t flags, JsonRoomMib room,
                           json_error_t *fault) {
    Input input = {text, text + bytes, .max_allocated_bytes = allocated_bytes + room * MIB - bytes};
    json_t *root = json_load_callback(read_input, &input, flags, fault);
    if (!input.is_cut_off && (root || json_error_code(fault) != json_error_stack_overflow))
        return root;
    json_decref(root);
    *fault = (json_error_t){.text = "it is nested too deep"};
    if (input.is_cut_off)
        snprintf(fault->text, sizeof fault->text, "parsing it would take over the limit of %d MiB",
                 (int)room);
    return NULL;
}

bool json_file_parse(const char *path, const char *text, int64_t bytes, JsonFile *file, Error *error) {
    const char *start = text + text_mark_bytes(text, bytes);
    json_error_t fault;
    *file = (JsonFile){json_parse_bounded(start, text + bytes - start, 0, JSON_ROOM_FILE, &fault),
                       string_copy(path)};
    if (json_is_object(file->root))
        return true;
    bool is_list = file->root;
    json_file_close(file);
    if (is_list)
        return fail(error, "%s holds a JSON list, not an object; check that it is the right file", path);
    if (fault.line < 1)
        return fail(error, "%s cannot be read: %s; check that it is the right file", path, fault.text);
    return fail(error, "%s is not valid JSON (line %d: %s); correct it, or restore it", path, fault.line,
                fault.text);
}

bool json_file_load(const char *path, JsonFile *file, Error *error) {
    *file = (JsonFile){0};
    AUTO_FREE char *text = NULL;
    int64_t bytes;
    return file_read(path, MAX_JSON_FILE_BYTES, &text, &bytes, error) &&
           json_file_parse(path, text, bytes, file, error);
}

json_t *json_load_kept(const char *folder, const char *name) {
    AUTO_FREE char *path = path_join(folder, name);
    return json_load_file(path, 0, NULL);
}

void json_file_close(JsonFile *file) {
    json_decref(file->root);
    free(file->path);
    *file = (JsonFile){0};
}

// For a key that holds no usable value: true only if it is optional and absent.
__attribute__((format(printf, 5, 6))) static bool may_lack(const JsonFile *file, const char *key,
                                                           JsonNeed need, Error *error,
                                                           const char *expected_format, ...) {
    const json_t *found = json_object_get(file->root, key);
    bool is_missing = !found || json_is_null(found);
    if (is_missing && need == JSON_OPTIONAL)
        return true;
    va_list arguments;
    va_start(arguments, expected_format);
    AUTO_FREE char *expected = string_vformat(expected_format, arguments);
    va_end(arguments);
    AUTO_FREE char *text = is_missing ? string_copy("missing") : json_to_text(found, false);
    return fail(error, "%s: \"%s\" is %.80s, and must be %s; correct it, or restore the file", file->path,
                key, text, expected);
}

static bool is_int_within(const json_t *value, int64_t min, int64_t max) {
    return json_is_integer(value) && json_integer_value(value) >= min && json_integer_value(value) <= max;
}

bool json_file_int(const JsonFile *file, const char *key, JsonNeed need, int64_t min, int64_t max,
                   int64_t *value, Error *error) {
    const json_t *found = json_object_get(file->root, key);
    if (!is_int_within(found, min, max))
        return may_lack(file, key, need, error, "an integer from %" PRId64 " to %" PRId64, min, max);
    *value = json_integer_value(found);
    return true;
}

bool json_file_double(const JsonFile *file, const char *key, JsonNeed need, double min, double max,
                      double *value, Error *error) {
    const json_t *found = json_object_get(file->root, key);
    if (!json_is_number(found) || json_number_value(found) < min || json_number_value(found) > max)
        return may_lack(file, key, need, error, "a number from %g to %g", min, max);
    *value = json_number_value(found);
    return true;
}

bool json_file_bool(const JsonFile *file, const char *key, JsonNeed need, bool *value, Error *error) {
    const json_t *found = json_object_get(file->root, key);
    if (!json_is_boolean(found))
        return may_lack(file, key, need, error, "true or false");
    *value = json_is_true(found);
    return true;
}

bool json_file_string(const JsonFile *file, const char *key, JsonNeed need, const char **value,
                      Error *error) {
    const json_t *found = json_object_get(file->root, key);
    if (!json_is_string(found))
        return may_lack(file, key, need, error, "a string");
    *value = json_string_value(found);
    return true;
}

bool json_file_ints(const JsonFile *file, const char *key, JsonNeed need, int64_t min, int64_t max,
                    int64_t *values, int capacity, int *count, Error *error) {
    const json_t *found = json_object_get(file->root, key);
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
    AUTO_FREE uint8_t *valid = NEW(uint8_t, 3 * left + 1);
    while (left > 0) {
        int32_t point;
        int64_t used = utf8proc_iterate((const uint8_t *)text, left, &point);
        length += utf8proc_encode_char(used > 0 ? point : 0xfffd, valid + length);
        text += max_i64(used, 1);
        left -= max_i64(used, 1);
    }
    return json_stringn((const char *)valid, (size_t)length);
}

void json_append_once(json_t *array, json_t *value) {
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_equal(json_array_get(array, i), value))
            return;
    json_array_append(array, value);
}

json_t *json_finite(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

typedef struct {
    FILE *stream;
    bool in_string;
} Output;

// Jansson takes one precision for a whole document, which writes 0.9 as 0.90000000000000002 or loses bits
// elsewhere. It hands over each number and each quote in a call of its own, so a real is shortened here to
// the fewest digits that read back.
static int write_token(const char *token, size_t length, void *context) {
    Output *output = context;
    output->in_string ^= length == 1 && *token == '"';
    json_auto_t *real = output->in_string || !memchr(token, '.', length)
                            ? NULL
                            : json_loadb(token, length, JSON_DECODE_ANY, NULL);
    if (!real)
        return fwrite(token, 1, length, output->stream) == length ? 0 : -1;
    int digits = 17;
    for (int fewer = 16; fewer >= 15; fewer--) {
        char text[32];
        snprintf(text, sizeof text, "%.*g", fewer, json_real_value(real));
        if (strtod(text, NULL) == json_real_value(real))
            digits = fewer;
    }
    return json_dumpf(real, output->stream, JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits));
}

char *json_to_text(const json_t *value, bool indented) {
    char *text = NULL;
    size_t bytes = 0;
    Output output = {.stream = memory_required(open_memstream(&text, &bytes))};
    json_dump_callback(value, write_token, &output, JSON_ENCODE_ANY | JSON_INDENT(indented ? 2 : 0));
    fclose(output.stream);
    return memory_required(text);
}

char *json_to_bare_text(const json_t *value) {
    return json_is_string(value) ? string_copy(json_string_value(value)) : json_to_text(value, false);
}

bool json_save(const char *path, const json_t *value, Error *error) {
    AUTO_FREE char *text = json_to_text(value, true);
    string_append(&text, "\n");
    return file_write_atomic(path, text, (int64_t)strlen(text), error);
}
