#include "adapters/files/convert.h"

#include "adapters/files/metadata.h"
#include "adapters/files/read.h"
#include "adapters/files/write.h"
#include "base/memory.h"

typedef struct {
    const AdapterFile *file;
    double strength;
} Scaled;

static bool read_stored(const void *context, int number, AdapterPart part, float *values, Error *error) {
    const Scaled *scaled = context;
    return adapter_file_read(&scaled->file->layers[number], part, scaled->strength, values, 0, error);
}

static bool describe_layer(const AdapterFile *file, int number, AdapterShape *shape, Error *error) {
    const AdapterFileLayer *layer = &file->layers[number];
    int64_t count = layer->rank * layer->inputs;
    AUTO_FREE float *a = NEW(float, count);
    bool ok = adapter_file_read(layer, LORA_A, 1, a, 0, error);
    *shape = (AdapterShape){layer->module,  layer->kind, layer->inputs,
                            layer->outputs, layer->rank, hash_bytes(a, count * (int64_t)sizeof *a)};
    return ok;
}

static bool check_layout(const AdapterFile *file, AdapterLayout layout, const Family *family, Error *error) {
    const char *source = tensor_files_label(file->tensors);
    for (int i = 0; i < file->layer_count; i++)
        if (file->layers[i].kind != file->kind)
            return fail(error,
                        "%s is a %s in some layers only, and diffusers would take %s for one too; make a "
                        "whole model of it with `dit-lora merge`",
                        source, file->kind->title, file->layers[i].module);
    if (layout == LAYOUT_KOHYA && file->kind->comfy_needs_merge)
        return fail(error,
                    "%s is a %s, which ComfyUI computes differently and diffusers drops from a kohya file; "
                    "make a whole model of it with `dit-lora merge`",
                    source, file->kind->title);
    if (layout == LAYOUT_KOHYA && !family)
        return fail_usage(error, "%s does not show whether it is for %s; say so with --model", source,
                          family_titles());
    return true;
}

bool adapter_convert(const AdapterFile *file, AdapterFormat format, double strength, const char *path,
                     Error *error) {
    if (!adapter_file_check_scales_outputs(file, error) ||
        !check_layout(file, format.layout, format.family, error))
        return false;
    AUTO_FREE AdapterShape *shapes = NEW(AdapterShape, file->layer_count);
    AdapterContents contents = {shapes, file->layer_count, read_stored, .context = &(Scaled){file, strength}};
    format.metadata = adapter_portable_metadata(file);
    bool ok = true;
    for (int i = 0; ok && i < file->layer_count; i++)
        ok = describe_layer(file, i, &shapes[i], error);
    for (int i = 0; ok && format.layout == LAYOUT_KOHYA && i < file->layer_count; i++)
        if (adapter_warn_of_kohya_layer(format.family, shapes[i].module))
            break;
    ok = ok && adapter_write(path, contents, &format, error);
    json_decref(format.metadata);
    return ok;
}
