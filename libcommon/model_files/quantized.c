#include "model_files/quantized.h"

#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "safetensors/nvfp4.h"

// Each is known by a piece of one tensor's name.
static const char *const unsupported_formats[][2] = {{".bitsandbytes__", "by bitsandbytes (NF4 or FP4)"},
                                                     {".absmax", "by bitsandbytes (NF4 or FP4)"},
                                                     {".SCB", "by bitsandbytes (int8)"},
                                                     {".weight._data", "by Quanto"},
                                                     {".qweight", "by SVDQuant or GPTQ"},
                                                     {".weight_scale_inv", "with a scale for each block"},
                                                     {".weight_quantizer.", "by Model Optimizer"},
                                                     {".pre_quant_scale", "by AWQ"}};

// What ComfyUI's quantized files hold besides weights. The first two are its older and newer names for a
// weight's scale.
enum { SCALE_ENDINGS = 2 };
static const char *const bookkeeping_endings[] = {".scale_weight", ".weight_scale", ".weight_scale_2",
                                                  ".scale_input",  ".input_scale",  ".comfy_quant",
                                                  "scaled_fp8"};

bool quantized_is_bookkeeping(const char *name) {
    for (int i = 0; i < COUNT_OF(bookkeeping_endings); i++)
        if (path_has_suffix(name, bookkeeping_endings[i]))
            return true;
    return false;
}

static bool refuse_format(const TensorInfo *tensor, const char *format, Error *error) {
    return fail(error,
                "%s is quantised %s, which is not read (it has %.200s); use the bf16, fp16 or fp8 file, "
                "and --base-model-precision to train in less memory",
                tensor->path, format, tensor->name);
}

bool quantized_check_name(const TensorInfo *tensor, Error *error) {
    for (int i = 0; i < COUNT_OF(unsupported_formats); i++)
        if (strstr(tensor->name, unsupported_formats[i][0]))
            return refuse_format(tensor, unsupported_formats[i][1], error);
    return true;
}

// `entry` is ComfyUI's for a layer: the name of a format, or an object with that and its settings.
static bool check_entry(const json_t *entry, const TensorInfo *weight, bool *is_nvfp4, Error *error) {
    const char *format = json_is_string(entry) ? json_string_value(entry) : json_get_string(entry, "format");
    bool is_fp8 = format && (!strcmp(format, "float8_e4m3fn") || !strcmp(format, "float8_e5m2"));
    bool is_rotated = json_is_true(json_object_get(entry, "convrot"));
    *is_nvfp4 = format && !strcmp(format, "nvfp4");
    if ((is_fp8 || *is_nvfp4) && !is_rotated)
        return true;
    AUTO_FREE char *words =
        string_format("to %.60s%s", format ? format : "an unnamed format", is_rotated ? " with ConvRot" : "");
    return refuse_format(weight, words, error);
}

// A layer's entry is JSON in a tensor of bytes, or in the file's metadata.
static bool check_declared(const TensorFiles *files, const json_t *declared, const char *prefix,
                           const char *layer, const TensorInfo *weight, bool *is_nvfp4, Error *error) {
    const json_t *layers = json_object_get(declared, "layers"), *listed = json_object_get(layers, layer);
    listed = listed ? listed : json_object_get(layers, layer + strlen(prefix));
    if (listed && !check_entry(listed, weight, is_nvfp4, error))
        return false;
    const TensorInfo *stored = tensor_files_find_format(files, "%s.comfy_quant", layer);
    if (!stored)
        return true;
    char text[4 * KIB];
    int64_t bytes = min_i64(stored->bytes, sizeof text);
    if (!tensor_read_stored(stored, 0, bytes, text, error))
        return false;
    json_auto_t *entry = json_parse_bounded(text, bytes, 0, JSON_ROOM_CAPTION, &(json_error_t){0});
    return check_entry(entry, weight, is_nvfp4, error);
}

static bool read_scale(const TensorInfo *stored, TensorInfo *weight, Error *error) {
    double scale;
    if (!tensor_read_number(stored, &scale, error))
        return false;
    weight->scale = (float)scale;
    return true;
}

static bool read_nvfp4_scales(const TensorFiles *files, const char *layer, TensorInfo *weight, Error *error) {
    const TensorInfo *of_blocks = tensor_files_find_format(files, "%s.weight_scale", layer);
    const TensorInfo *of_tensor = tensor_files_find_format(files, "%s.weight_scale_2", layer);
    if (!of_blocks || !of_tensor)
        return fail(
            error,
            "%s lacks %.200s_scale%s, which an NVFP4 weight needs; download it again, or use the bf16 file",
            weight->path, weight->name, of_blocks ? "_2" : "");
    return read_scale(of_tensor, weight, error) && nvfp4_view(weight, of_blocks, error);
}

bool quantized_read_scales(const TensorFiles *files, const json_t *declared, const char *prefix,
                           TensorInfo *weight, Error *error) {
    if (!path_has_suffix(weight->name, ".weight") ||
        strlen(weight->name) < strlen(prefix) + strlen(".weight"))
        return true;
    AUTO_FREE char *layer = string_prefix(weight->name, strlen(weight->name) - strlen(".weight"));
    bool is_nvfp4 = false;
    if (!check_declared(files, declared, prefix, layer, weight, &is_nvfp4, error))
        return false;
    if (is_nvfp4)
        return read_nvfp4_scales(files, layer, weight, error);
    // Model Optimizer's own files have the same names and often shapes, but order codes and scales otherwise.
    const TensorInfo *second_scale = tensor_files_find_format(files, "%s.weight_scale_2", layer);
    if (second_scale)
        return refuse_format(second_scale, "to NVFP4 without ComfyUI's mark of its layout", error);
    for (int i = 0; i < SCALE_ENDINGS; i++) {
        const TensorInfo *stored = tensor_files_find_format(files, "%s%s", layer, bookkeeping_endings[i]);
        if (!stored)
            continue;
        if (stored->count != 1)
            return refuse_format(stored, "with a scale for each row or block", error);
        if (!weight->has_type || !dtype_is_floating(weight->type))
            return refuse_format(stored, "to integers", error);
        if (!read_scale(stored, weight, error))
            return false;
    }
    return true;
}
