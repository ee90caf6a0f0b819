#include "adapters/files/info.h"

#include "adapters/files/metadata.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"

#include <math.h>
#include <utf8proc.h>

static json_t *number(double value) {
    return fabs(value) < INT32_MAX && value == trunc(value) ? json_integer((json_int_t)value)
                                                            : json_finite(value);
}

// One number, or the lowest and highest if they differ; null if there were none.
static json_t *range(double lowest, double highest) {
    if (lowest > highest)
        return json_null();
    return lowest == highest ? number(lowest) : json_pack("[o, o]", number(lowest), number(highest));
}

static void add_sizes(const AdapterFile *file, json_t *info) {
    double lowest_rank = INFINITY, lowest_alpha = INFINITY, highest_alpha = -INFINITY;
    double lowest_factor = INFINITY, highest_factor = 0;
    json_int_t weights = 0;
    for (const AdapterFileLayer *layer = file->layers; layer < file->layers + file->layer_count; layer++) {
        double alpha = (float)(layer->scale * (double)layer->rank);
        for (int part = 0; part < layer->kind->part_count && !layer->kronecker.first_row; part++)
            weights += adapter_file_part_size(layer, part).rows * adapter_file_part_size(layer, part).cols;
        lowest_factor = fmin(lowest_factor, (double)layer->kronecker.w1_cols);
        highest_factor = fmax(highest_factor, (double)layer->kronecker.w1_cols);
        if (!layer->rank)
            continue;
        lowest_rank = fmin(lowest_rank, (double)layer->rank);
        lowest_alpha = fmin(lowest_alpha, alpha);
        highest_alpha = fmax(highest_alpha, alpha);
    }
    json_object_set_new(info, "rank", range(lowest_rank, (double)adapter_file_largest_rank(file)));
    json_object_set_new(info, "alpha", range(lowest_alpha, highest_alpha));
    if (file->kind->is_kronecker)
        json_object_set_new(info, "factor", range(lowest_factor, highest_factor));
    json_object_set_new(info, "layers", json_integer(file->layer_count));
    json_object_set_new(info, "parameters", json_integer(weights));
}

// The layers' names within their blocks, as --lora-target takes them.
static json_t *targets(const AdapterFile *file) {
    json_auto_t *seen = json_object();
    AUTO_FREE char *names = NULL;
    for (int i = 0; i < file->layer_count; i++) {
        const char *name = file->layers[i].module, *block = layer_block_number(name);
        name = block ? strchr(block, '.') + 1 : name;
        if (!json_object_get(seen, name))
            string_join(&names, ",", name);
        json_object_set_new(seen, name, json_true());
    }
    return json_text(names);
}

// JSON leaves these as they are: DEL, the C1 controls, and what breaks or reorders a line.
static bool is_terminal_control(utf8proc_int32_t c) {
    return (c >= 0x7f && c <= 0x9f) || (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
}

static char *quote(const json_t *value) {
    AUTO_FREE char *json = json_to_text(value, false);
    char *quoted = NEW(char, 6 * (int64_t)strlen(json) + 1), *end = quoted;
    for (const char *at = json; *at;) {
        utf8proc_int32_t c;
        int bytes = (int)max_i64(1, utf8proc_iterate((const utf8proc_uint8_t *)at, -1, &c));
        end += is_terminal_control(c) ? snprintf(end, 7, "\\u%04X", (unsigned)c)
                                      : snprintf(end, 5, "%.*s", bytes, at);
        at += bytes;
    }
    return quoted;
}

// Text from the file is quoted if it could be taken for anything else, or could control a terminal.
static void print_field(const char *name, const json_t *value) {
    AUTO_FREE char *quoted = quote(value);
    const char *text = json_string_value(value);
    bool is_plain = text && *text && strlen(quoted) == strlen(text) + 2;
    if (!json_is_null(value))
        log_result(NULL, "%-18s %s", name, is_plain ? text : quoted);
}

void adapter_print_info(const AdapterFile *file) {
    static const char *const layouts[] = {"diffusers", "kohya", "xlabs", "lycoris"};
    const TensorInfo *first = &file->layers[0].parts[LORA_A];
    json_t *info = json_pack("{s:o, s:s, s:s, s:o, s:s}", "path", json_text(first->path), "layout",
                             layouts[file->layout], "kind", file->kind->name, "family",
                             json_text(file->family ? file->family->title : NULL), "dtype",
                             first->fp8 ? "fp8" : dtype_name(adapter_stored_type(file)));
    json_object_set_new(info, "sized_for", json_text(file->size ? file->size->title : NULL));
    add_sizes(file, info);
    json_object_set_new(info, "targets", targets(file));
    json_object_set_new(info, "text_encoder_keys", json_integer(file->encoder_keys));
    static const char *const origin[][2] = {{"base_model", METADATA_BASE_MODEL},
                                            {"architecture", METADATA_ARCHITECTURE},
                                            {"trigger_word", METADATA_TRIGGER},
                                            {"steps", METADATA_STEPS}};
    for (int i = 0; i < COUNT_OF(origin); i++)
        json_object_set_new(info, origin[i][0],
                            json_text(tensor_files_metadata(file->tensors, origin[i][1])));
    json_t *parsed = tensor_files_parse_metadata(file->tensors, METADATA_SETTINGS);
    json_object_set_new(info, "settings", parsed ? parsed : json_null());
    const char *name;
    const json_t *value;
    json_object_foreach(info, name, value) {
        print_field(name, value);
    }
    json_object_set_new(info, "metadata", tensor_files_copy_metadata(file->tensors));
    log_record(info);
}
