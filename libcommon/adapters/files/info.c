#include "adapters/files/info.h"

#include "adapters/files/family.h"
#include "adapters/files/metadata.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"

#include <utf8proc.h>

// One number, or the lowest and highest if they differ.
static json_t *range(double lowest, double highest) {
    json_t *ends = json_array();
    for (int i = 0; i < 2; i++) {
        double end = i ? highest : lowest;
        bool is_whole = end < INT32_MAX && end > INT32_MIN && end == (double)(json_int_t)end;
        json_array_append_new(ends, is_whole ? json_integer((json_int_t)end) : json_finite(end));
    }
    json_t *result = json_incref(lowest == highest ? json_array_get(ends, 0) : ends);
    json_decref(ends);
    return result;
}

static void add_sizes(const AdapterFile *file, json_t *info) {
    double ranks[2] = {0}, alphas[2] = {0};
    json_int_t weights = 0;
    for (int i = 0; i < file->layer_count; i++) {
        const AdapterFileLayer *layer = &file->layers[i];
        double rank = (double)layer->rank, alpha = (float)(layer->scale * rank);
        ranks[0] = i && ranks[0] < rank ? ranks[0] : rank;
        ranks[1] = i && ranks[1] > rank ? ranks[1] : rank;
        alphas[0] = i && alphas[0] < alpha ? alphas[0] : alpha;
        alphas[1] = i && alphas[1] > alpha ? alphas[1] : alpha;
        weights += layer->rank * (layer->inputs + layer->outputs) + layer->parts[DORA_MAGNITUDE].count;
    }
    json_object_set_new(info, "rank", range(ranks[0], ranks[1]));
    json_object_set_new(info, "alpha", range(alphas[0], alphas[1]));
    json_object_set_new(info, "layers", json_integer(file->layer_count));
    json_object_set_new(info, "parameters", json_integer(weights));
}

// The layers' names within their blocks, as --lora-target takes them.
static json_t *targets(const AdapterFile *file) {
    json_t *seen = json_object();
    char *names = NULL;
    for (int i = 0; i < file->layer_count; i++) {
        const char *name = file->layers[i].module, *number = layer_block_number(name);
        name = number ? strchr(number, '.') + 1 : name;
        if (!json_object_get(seen, name))
            string_append(&names, "%s%s", names ? "," : "", name);
        json_object_set_new(seen, name, json_true());
    }
    json_t *text = json_text(names);
    free(names);
    json_decref(seen);
    return text;
}

static void add_origin(const AdapterFile *file, json_t *info) {
    static const char *const keys[][2] = {{"base_model", METADATA_BASE_MODEL},
                                          {"architecture", METADATA_ARCHITECTURE},
                                          {"trigger_word", METADATA_TRIGGER},
                                          {"steps", METADATA_STEPS}};
    for (int i = 0; i < COUNT_OF(keys); i++)
        json_object_set_new(info, keys[i][0], json_text(tensor_files_metadata(file->tensors, keys[i][1])));
    json_t *parsed = tensor_files_parse_metadata(file->tensors, METADATA_SETTINGS);
    json_object_set_new(info, "settings", parsed ? parsed : json_null());
}

// JSON leaves these as they are: DEL, the C1 controls, and what breaks or reorders a line.
static bool is_terminal_control(utf8proc_int32_t c) {
    return (c >= 0x7f && c <= 0x9f) || (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
}

static char *quote(const json_t *value) {
    char *json = json_to_text(value, false), *quoted = NEW(char, 6 * (int64_t)strlen(json) + 1),
         *end = quoted;
    for (const char *at = json; *at;) {
        utf8proc_int32_t c;
        int bytes = (int)max_i64(1, utf8proc_iterate((const utf8proc_uint8_t *)at, -1, &c));
        end += is_terminal_control(c) ? snprintf(end, 7, "\\u%04X", (unsigned)c)
                                      : snprintf(end, 5, "%.*s", bytes, at);
        at += bytes;
    }
    free(json);
    return quoted;
}

// Text from the file is quoted if it could be taken for anything else, or could control a terminal.
static void print_field(const char *name, const json_t *value) {
    char *quoted = quote(value);
    const char *text = json_string_value(value);
    bool is_plain = text && *text && strlen(quoted) == strlen(text) + 2;
    if (!json_is_null(value))
        log_result(NULL, "%-18s %s", name, is_plain ? text : quoted);
    free(quoted);
}

void adapter_print_info(const AdapterFile *file) {
    static const char *const layouts[] = {"diffusers", "kohya", "xlabs"};
    const Family *family = adapter_family(file);
    const TensorInfo *first = &file->layers[0].parts[LORA_A];
    json_t *info = json_pack("{s:o, s:s, s:s, s:o, s:s}", "path", json_text(first->path), "layout",
                             layouts[file->layout], "kind", file->kind->name, "family",
                             json_text(family ? family->title : NULL), "dtype",
                             first->fp8 ? "fp8" : dtype_name(adapter_stored_type(file)));
    add_sizes(file, info);
    json_object_set_new(info, "targets", targets(file));
    json_object_set_new(info, "text_encoder_keys", json_integer(file->encoder_keys));
    add_origin(file, info);
    const char *name;
    const json_t *value;
    json_object_foreach(info, name, value) {
        print_field(name, value);
    }
    json_object_set_new(info, "metadata", tensor_files_copy_metadata(file->tensors));
    log_record(info);
}
